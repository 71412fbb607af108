// Package choice chooses Kubernetes objects by what their values say. A kube.Selector
// chooses by their keys.
package choice

import (
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/etcdrescue/etcdrescue/internal/format/kubevalue"
	"github.com/etcdrescue/etcdrescue/internal/kube/intent"
)

// Choice is what a value must say. It must fit one item of each list that has any.
type Choice struct {
	// Releases are Helm's, as NAME or NAMESPACE/NAME.
	Releases []string
	Managers []string
	// Decrypt, if set, returns the content of an encrypted value, or nil.
	Decrypt func(key, value []byte) []byte

	labels labels.Selector
	// sealed are the keys whose values could not be judged.
	sealed map[string]bool
}

// SetLabels takes a selector as kubectl's -l does.
func (c *Choice) SetLabels(selector string) (err error) {
	if c.labels, err = labels.Parse(selector); err != nil {
		return fmt.Errorf("it is no label selector: %w", err)
	}
	return nil
}

// IsZero reports whether every value fits.
func (c *Choice) IsZero() bool { return c.labels == nil && len(c.Releases)+len(c.Managers) == 0 }

// releaseRecord matches the key of a Secret in which Helm keeps one revision of a release.
var releaseRecord = regexp.MustCompile(`/secrets/([^/]+)/sh\.helm\.release\.v1\.(.+)\.v\d+$`)

// Fits reports whether a stored value is chosen.
func (c *Choice) Fits(key, value []byte) bool {
	if c.Decrypt != nil && kubevalue.IsEncrypted(value) {
		if content := c.Decrypt(key, value); content != nil {
			value = content
		}
	}
	if kubevalue.IsEncrypted(value) {
		return c.fitsSealed(key)
	}
	isManager := func(name string) bool {
		return slices.ContainsFunc(c.Managers, func(wanted string) bool { return strings.EqualFold(wanted, name) })
	}
	return (c.labels == nil || c.labels.Matches(labels.Set(intent.Labels(value)))) &&
		(len(c.Managers) == 0 || slices.ContainsFunc(intent.Managers(value), isManager)) &&
		(len(c.Releases) == 0 || c.hasRelease(intent.Of(value).Release))
}

func (c *Choice) fitsSealed(key []byte) bool {
	if parts := releaseRecord.FindSubmatch(key); parts != nil && c.labels == nil && len(c.Managers) == 0 {
		return c.hasRelease(string(parts[1]) + "/" + string(parts[2]))
	}
	if c.sealed == nil {
		c.sealed = map[string]bool{}
	}
	c.sealed[string(key)] = true
	return false
}

func (c *Choice) hasRelease(release string) bool {
	_, name, _ := strings.Cut(release, "/")
	return name != "" && (slices.Contains(c.Releases, release) || slices.Contains(c.Releases, name))
}

// Sealed counts the keys that Fits has left out because their values are encrypted.
func (c *Choice) Sealed() int { return len(c.sealed) }

// KeepSealed forgets those of them that could not have changed the answer.
func (c *Choice) KeepSealed(matters func(key string) bool) {
	maps.DeleteFunc(c.sealed, func(key string, _ bool) bool { return !matters(key) })
}
