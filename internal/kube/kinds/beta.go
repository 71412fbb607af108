package kinds

// renameBetaFields gives the fields of a beta version the names that they have in v1. An
// object stays stored in its old version until it is written again, which may be never.
func renameBetaFields(kind string, object node) {
	spec := child(object, "spec")
	switch kind {
	case "PriorityLevelConfiguration":
		rename(child(spec, "limited"), "assuredConcurrencyShares", "nominalConcurrencyShares")
	case "Ingress":
		nestService(child(spec, "backend"))
		rename(spec, "backend", "defaultBackend")
		for _, rule := range children(spec, "rules") {
			for _, path := range children(child(rule, "http"), "paths") {
				nestService(child(path, "backend"))
			}
		}
	}
}

// nestService turns serviceName and servicePort into the service of an Ingress backend.
func nestService(backend node) {
	if name := backend["serviceName"]; name != nil {
		port := node{"number": backend["servicePort"]}
		if portName, isNamed := backend["servicePort"].(string); isNamed {
			port = node{"name": portName}
		}
		backend["service"] = node{"name": name, "port": port}
	}
	delete(backend, "serviceName")
	delete(backend, "servicePort")
}

func rename(object node, from, to string) {
	if value, isSet := object[from]; isSet {
		object[to] = value
		delete(object, from)
	}
}

// child is nil if the field is no object.
func child(object node, field string) node {
	found, _ := object[field].(node)
	return found
}

func children(object node, field string) (all []node) {
	items, _ := object[field].([]any)
	for _, item := range items {
		if found, isObject := item.(node); isObject {
			all = append(all, found)
		}
	}
	return all
}
