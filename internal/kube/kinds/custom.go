package kinds

import (
	"fmt"
	"strings"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/version"

	"github.com/etcdrescue/etcdrescue/internal/kube/objects"
	"github.com/etcdrescue/etcdrescue/internal/kube/tables"
)

var customVerbs = metav1.Verbs{"delete", "deletecollection", "get", "list", "patch", "create", "update", "watch"}

// Custom returns the served versions of a CRD, and nothing for any other object. folderOf
// takes the group and the plural, with a slash between them.
func Custom(object objects.Typed, folderOf func(resource string) string) (all Catalog) {
	crd, isCRD := object.(*apiextensionsv1.CustomResourceDefinition)
	if !isCRD {
		return nil
	}
	names := crd.Spec.Names
	if crd.Status.AcceptedNames.Plural != "" {
		names = crd.Status.AcceptedNames
	}
	for _, v := range crd.Spec.Versions {
		if !v.Served {
			continue
		}
		r := &Resource{
			APIResource: metav1.APIResource{
				Name: names.Plural, SingularName: names.Singular, Kind: crd.Spec.Names.Kind, ShortNames: names.ShortNames, Categories: names.Categories,
				Group: crd.Spec.Group, Version: v.Name, Namespaced: crd.Spec.Scope == apiextensionsv1.NamespaceScoped, Verbs: customVerbs,
			},
			Folder: folderOf(crd.Spec.Group + "/" + names.Plural), Layout: tables.OfCRD(v.AdditionalPrinterColumns), custom: crd,
		}
		if v.Subresources != nil && v.Subresources.Status != nil {
			r.Subresources = append(r.Subresources, "status")
		}
		if v.Subresources != nil && v.Subresources.Scale != nil {
			r.Subresources = append(r.Subresources, "scale")
		}
		all = append(all, r)
	}
	return all
}

// definition returns a version of the resource's CRD, or an empty one.
func (r *Resource) definition(version string) *apiextensionsv1.CustomResourceDefinitionVersion {
	for i, v := range r.custom.Spec.Versions {
		if v.Name == version {
			return &r.custom.Spec.Versions[i]
		}
	}
	return &apiextensionsv1.CustomResourceDefinitionVersion{}
}

func (r *Resource) schemaOf(version string) *apiextensionsv1.JSONSchemaProps {
	if schema := r.definition(version).Schema; schema != nil {
		return schema.OpenAPIV3Schema
	}
	return nil
}

// Deprecation returns the warning that the API server attaches to this version, or "".
func (r *Resource) Deprecation() string {
	if r.kind() == api("", "v1").WithKind("Endpoints") && r.minor >= 33 {
		return "v1 Endpoints is deprecated in v1.33+; use discovery.k8s.io/v1 EndpointSlice"
	}
	if r.custom == nil || !r.definition(r.Version).Deprecated {
		return ""
	}
	if warning := r.definition(r.Version).DeprecationWarning; warning != nil {
		return *warning
	}
	best := r.Version
	for _, v := range r.custom.Spec.Versions {
		if v.Served && !v.Deprecated && version.CompareKubeAwareVersionStrings(v.Name, best) > 0 {
			best = v.Name
		}
	}
	warning := fmt.Sprintf("%s %s is deprecated", r.GroupVersion(), r.Kind)
	if best != r.Version {
		warning += fmt.Sprintf("; use %s/%s %s", r.Group, best, r.Kind)
	}
	return warning
}

// convertCustom does what the API server does on a read: it applies the defaults of the stored
// version, and drops the fields that the schema of either version lacks.
func (r *Resource) convertCustom(object *unstructured.Unstructured) (doubt string) {
	stored := object.GroupVersionKind().Version
	prunes := !r.custom.Spec.PreserveUnknownFields
	reading{prunes: prunes, fillsDefaults: true}.fit(object.Object, r.schemaOf(stored), true)
	if stored == r.Version {
		return ""
	}
	if conversion := r.custom.Spec.Conversion; conversion != nil && conversion.Strategy == apiextensionsv1.WebhookConverter {
		return fmt.Sprintf("only a webhook can convert %s to %s, so they are shown as they are stored, as %s", r.GroupResource(), r.Version, stored)
	}
	object.SetGroupVersionKind(r.kind())
	reading{prunes: prunes}.fit(object.Object, r.schemaOf(r.Version), true)
	return ""
}

// reading fits values to their schema. The upstream package for defaults would link all of CEL.
type reading struct{ prunes, fillsDefaults bool }

// fit leaves alone the type and the metadata of a value that is a whole object.
func (how reading) fit(value any, schema *apiextensionsv1.JSONSchemaProps, isObject bool) {
	if schema == nil {
		return
	}
	if items, isList := value.([]any); isList && schema.Items != nil {
		for _, item := range items {
			how.fit(item, schema.Items.Schema, false)
		}
	}
	fields, isMap := value.(map[string]any)
	if !isMap {
		return
	}
	for name, field := range schema.Properties {
		held, isSet := fields[name]
		var usual any
		isMissing := !isSet || held == nil && !field.Nullable
		if how.fillsDefaults && isMissing && field.Default != nil && json.Unmarshal(field.Default.Raw, &usual) == nil {
			fields[name] = usual
		}
	}
	keepsUnknown := !how.prunes || schema.XPreserveUnknownFields != nil && *schema.XPreserveUnknownFields
	for name, held := range fields {
		switch field, isKnown := schema.Properties[name]; {
		case (isObject || schema.XEmbeddedResource) && isAmong(name, "apiVersion kind metadata"):
		case isKnown:
			how.fit(held, &field, false)
		case schema.AdditionalProperties != nil:
			how.fit(held, schema.AdditionalProperties.Schema, false)
		case !keepsUnknown:
			delete(fields, name)
		}
	}
}

// valueAt follows a simple JSON path such as ".spec.size". It is nil if nothing is there.
func valueAt(object objects.Typed, path string) any {
	custom, isCustom := object.(*unstructured.Unstructured)
	if !isCustom {
		return nil
	}
	value, _, _ := unstructured.NestedFieldNoCopy(custom.Object, strings.Split(strings.TrimPrefix(path, "."), ".")...)
	return value
}
