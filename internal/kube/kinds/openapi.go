package kinds

import (
	"cmp"
	"path"
	"reflect"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/intstr"

	"github.com/etcdrescue/etcdrescue/internal/kube/objects"
)

// node is a JSON object with no Go type, such as a schema, which nests freely and has open-ended keys.
type node = map[string]any

const kindMark = "x-kubernetes-group-version-kind"

// PathOf returns where an API is served, with no slash at either end.
func PathOf(api schema.GroupVersion) string {
	if api.Group == "" {
		return "api/" + api.Version
	}
	return "apis/" + api.String()
}

// OpenAPI returns as much of an API's OpenAPI 3 document as "kubectl explain" reads. That finds
// a resource's kind under its path, and then the schema that is marked with this kind.
func (c Catalog) OpenAPI(api schema.GroupVersion) (document map[string]any, err error) {
	paths, all := node{}, schemas{}
	for _, r := range c {
		if r.GroupVersion() != api {
			continue
		}
		kind := metav1.GroupVersionKind(r.kind())
		// With this parameter, kubectl leaves validation to the server, and so hears why a write is refused.
		validation := node{"name": "fieldValidation", "in": "query"}
		paths["/"+PathOf(api)+"/"+r.Name] = node{"get": node{kindMark: kind}, "patch": node{kindMark: kind, "parameters": []node{validation}}}
		root, err := all.ofResource(r)
		if err != nil {
			return nil, err
		}
		root[kindMark] = []metav1.GroupVersionKind{kind}
		all[api.Group+"."+api.Version+"."+r.Kind] = root
	}
	return node{"openapi": "3.0.0", "info": node{"title": "Kubernetes", "version": api.Version}, "paths": paths, "components": node{"schemas": all}}, nil
}

// schemas are the named schemas of a document.
type schemas map[string]node

func (all schemas) ofResource(r *Resource) (node, error) {
	if sample := objects.New(r.kind()); sample != nil {
		return all.ofStruct(reflect.TypeOf(sample).Elem()), nil
	}
	root := node{"type": "object"}
	if r.custom != nil {
		if err := recast(cmp.Or(r.schemaOf(r.Version), &apiextensionsv1.JSONSchemaProps{}), &root); err != nil {
			return nil, err
		}
	}
	fields, hasFields := root["properties"].(node)
	if !hasFields {
		fields = node{}
	}
	all.addFields(reflect.TypeFor[metav1.PartialObjectMetadata](), fields)
	root["properties"] = fields
	return root, nil
}

// docsOf has the text of each field, and under "" that of the type.
func docsOf(t reflect.Type) map[string]string {
	if documented, hasDocs := reflect.Zero(t).Interface().(interface{ SwaggerDoc() map[string]string }); hasDocs {
		return documented.SwaggerDoc()
	}
	return nil
}

func (all schemas) ofStruct(t reflect.Type) node {
	fields := node{}
	described := node{"type": "object", "description": docsOf(t)[""]}
	required := all.addFields(t, fields)
	if len(fields) > 0 {
		described["properties"] = fields
	}
	// Elsewhere, only comments in the source say which fields are required.
	if t.PkgPath() == reflect.TypeFor[metav1.ObjectMeta]().PkgPath() && len(required) > 0 {
		described["required"] = required
	}
	return described
}

// addFields returns the names of those that JSON never leaves out.
func (all schemas) addFields(t reflect.Type, fields node) (required []string) {
	docs := docsOf(t)
	for field := range t.Fields() {
		name, options, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch {
		case name == "" && field.Anonymous:
			all.addFields(field.Type, fields)
		case name != "" && name != "-":
			described := all.ofType(field.Type)
			if described["$ref"] != nil {
				described = node{"allOf": []node{described}}
			}
			described["description"] = docs[name]
			fields[name] = described
			if options == "" {
				required = append(required, name)
			}
		}
	}
	return required
}

func (all schemas) ofType(t reflect.Type) node {
	switch t.Kind() {
	case reflect.Pointer:
		return all.ofType(t.Elem())
	case reflect.String:
		return node{"type": "string"}
	case reflect.Bool:
		return node{"type": "boolean"}
	case reflect.Float64:
		return node{"type": "number"}
	case reflect.Map:
		return node{"type": "object", "additionalProperties": all.ofType(t.Elem())}
	case reflect.Slice:
		if t.Elem().Kind() == reflect.Uint8 {
			return node{"type": "string", "format": "byte"}
		}
		return node{"type": "array", "items": all.ofType(t.Elem())}
	case reflect.Struct:
		return all.refTo(t)
	default:
		return node{"type": "integer"}
	}
}

func (all schemas) refTo(t reflect.Type) node {
	name := path.Base(path.Dir(t.PkgPath())) + "." + path.Base(t.PkgPath()) + "." + t.Name()
	scalar, isScalar := reflect.Zero(t).Interface().(interface{ OpenAPISchemaType() []string })
	switch {
	case all[name] != nil:
	case t == reflect.TypeFor[intstr.IntOrString](): // with no type, kubectl prints the name
		all[name] = node{}
	case isScalar && len(scalar.OpenAPISchemaType()) == 1:
		all[name] = node{"type": scalar.OpenAPISchemaType()[0]}
	default:
		all[name] = node{} // a type may contain itself
		all[name] = all.ofStruct(t)
	}
	return node{"$ref": "#/components/schemas/" + name}
}
