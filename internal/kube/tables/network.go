package tables

import (
	"cmp"
	"fmt"
	"net"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	discoveryv1 "k8s.io/api/discovery/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

func addNetwork() {
	add("Name, Type, Cluster-IP, External-IP, Port(s), Age, +Selector", func(s *corev1.Service) Row {
		ports := joined(each(s.Spec.Ports, servicePort))
		ip := cmp.Or(s.Spec.ClusterIP, none)
		if len(s.Spec.ClusterIPs) > 0 {
			ip = s.Spec.ClusterIPs[0]
		}
		return Row{string(s.Spec.Type), ip, externalAddresses(s), cmp.Or(ports, none), labels.FormatLabels(s.Spec.Selector)}
	})
	add("Name, Endpoints, Age", func(e *corev1.Endpoints) Row { return Row{endpoints(e.Subsets)} }) //nolint:staticcheck // clusters still store them
	add("Name, AddressType, Ports, Endpoints, Age", endpointSliceCells)
	add("Name, Class, Hosts, Address, Ports, Age", ingressCells)
	add("Name, Controller, Parameters, Age", func(c *networkingv1.IngressClass) Row {
		parameters := none
		if p := c.Spec.Parameters; p != nil {
			parameters = schema.GroupKind{Group: valueOr(p.APIGroup, ""), Kind: p.Kind}.String() + "/" + p.Name
		}
		return Row{c.Spec.Controller, parameters}
	})
	add("Name, Pod-Selector, Age", func(p *networkingv1.NetworkPolicy) Row { return Row{metav1.FormatLabelSelector(&p.Spec.PodSelector)} })
	add("Name, CIDRs, Age", func(c *networkingv1.ServiceCIDR) Row { return Row{joined(c.Spec.CIDRs)} })
	add("Name, ParentRef", func(a *networkingv1.IPAddress) Row {
		p := a.Spec.ParentRef
		if p == nil {
			return Row{none}
		}
		resource := strings.ToLower(schema.GroupResource{Group: p.Group, Resource: p.Resource}.String())
		return Row{strings.Join(withoutEmpty([]string{resource, p.Namespace, p.Name}), "/")}
	})
}

func withoutEmpty(words []string) []string {
	return slices.DeleteFunc(words, func(word string) bool { return word == "" })
}

func distinct(words []string) []string {
	slices.Sort(words)
	return slices.Compact(withoutEmpty(words))
}

func servicePort(p corev1.ServicePort) string {
	if p.NodePort > 0 {
		return fmt.Sprintf("%d:%d/%s", p.Port, p.NodePort, p.Protocol)
	}
	return fmt.Sprintf("%d/%s", p.Port, p.Protocol)
}

func externalAddresses(s *corev1.Service) string {
	switch s.Spec.Type {
	case corev1.ServiceTypeClusterIP, corev1.ServiceTypeNodePort:
		return cmp.Or(joined(s.Spec.ExternalIPs), none)
	case corev1.ServiceTypeLoadBalancer:
		balancers := each(s.Status.LoadBalancer.Ingress, func(i corev1.LoadBalancerIngress) string { return cmp.Or(i.IP, i.Hostname) })
		return cmp.Or(joined(append(distinct(balancers), s.Spec.ExternalIPs...)), "<pending>")
	case corev1.ServiceTypeExternalName:
		return s.Spec.ExternalName
	}
	return unknown
}

func endpoints(subsets []corev1.EndpointSubset) string { //nolint:staticcheck // as above
	if len(subsets) == 0 {
		return none
	}
	var all []string
	for _, subset := range subsets {
		addresses := each(subset.Addresses, func(a corev1.EndpointAddress) string { return a.IP })
		if len(subset.Ports) == 0 {
			all = append(all, addresses...)
		}
		for _, port := range subset.Ports {
			all = append(all, each(addresses, func(ip string) string { return net.JoinHostPort(ip, fmt.Sprint(port.Port)) })...)
		}
	}
	return firstThree(all)
}

func endpointSliceCells(s *discoveryv1.EndpointSlice) Row {
	ports := each(s.Ports, func(p discoveryv1.EndpointPort) string { return valueOr(p.Port, valueOr(p.Name, "*")) })
	var addresses []string
	for _, e := range s.Endpoints {
		addresses = append(addresses, e.Addresses...)
	}
	return Row{string(s.AddressType), cmp.Or(firstThree(ports), unset), cmp.Or(firstThree(addresses), unset)}
}

func ingressCells(i *networkingv1.Ingress) Row {
	balancers := each(i.Status.LoadBalancer.Ingress, func(b networkingv1.IngressLoadBalancerIngress) string { return cmp.Or(b.IP, b.Hostname) })
	ports := "80"
	if len(i.Spec.TLS) > 0 {
		ports = "80, 443"
	}
	return Row{valueOr(i.Spec.IngressClassName, none), ingressHosts(i.Spec.Rules), joined(distinct(balancers)), ports}
}

// ingressHosts counts the rules with no host among those that it leaves out.
func ingressHosts(rules []networkingv1.IngressRule) string {
	const shown = 3
	var hosts []string
	for _, rule := range rules {
		if len(hosts) == shown {
			return fmt.Sprintf("%s + %d more...", joined(hosts), len(rules)-shown)
		}
		if rule.Host != "" {
			hosts = append(hosts, rule.Host)
		}
	}
	return cmp.Or(joined(hosts), "*")
}
