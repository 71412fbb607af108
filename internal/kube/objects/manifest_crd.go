package objects

import (
	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	apiextensionsv1beta1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1beta1"
	"k8s.io/apimachinery/pkg/runtime"
)

// convertCRD makes a CRD one of v1. The API server stores them as v1beta1, which
// it has not served since Kubernetes 1.22.
func (o *Object) convertCRD() (err error) {
	if o.content.GroupVersionKind().GroupVersion() != apiextensionsv1beta1.SchemeGroupVersion {
		return nil
	}
	var stored apiextensionsv1beta1.CustomResourceDefinition
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(o.content.Object, &stored); err != nil {
		return err
	}
	var internal apiextensions.CustomResourceDefinition
	if err := apiextensionsv1beta1.Convert_v1beta1_CustomResourceDefinition_To_apiextensions_CustomResourceDefinition(&stored, &internal, nil); err != nil {
		return err
	}
	var served apiextensionsv1.CustomResourceDefinition
	if err := apiextensionsv1.Convert_apiextensions_CustomResourceDefinition_To_v1_CustomResourceDefinition(&internal, &served, nil); err != nil {
		return err
	}
	served.SetGroupVersionKind(apiextensionsv1.SchemeGroupVersion.WithKind("CustomResourceDefinition"))
	o.content.Object, err = runtime.DefaultUnstructuredConverter.ToUnstructured(&served)
	return err
}
