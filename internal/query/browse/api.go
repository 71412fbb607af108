package browse

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/etcdrescue/etcdrescue/internal/engine/index"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/internal/kube"
	"github.com/etcdrescue/etcdrescue/internal/kube/kinds"
	"github.com/etcdrescue/etcdrescue/internal/kube/objects"
)

// API is what a cluster served at one moment.
type API struct {
	kinds.Catalog
	// Release is the oldest one that the data allows. etcd does not hold the API server's own.
	Release *version.Version
}

// Stop ends a walk early, and is no failure.
var Stop = errors.New("stop") //nolint:errname,staticcheck,revive // as fs.SkipAll

func unlessStopped(err error) error {
	if errors.Is(err, Stop) {
		return nil
	}
	return err
}

func (c *Cluster) folderOf(resource string) string {
	return c.prefixes.AsStored(c.root + resource + "/")
}

// readAPI joins the built-in resources of the release, those of the CRDs, and any other that
// has an object.
func (s *state) readAPI(ctx context.Context) (*API, error) {
	c := s.cluster
	release, err := s.readRelease(ctx)
	if err != nil {
		return nil, err
	}
	apiServices, err := s.namesIn(ctx, c.folderOf("apiservices"))
	if err != nil {
		return nil, err
	}
	builtIn := kinds.BuiltIn(int(release.Minor()), c.folderOf)
	catalog := builtIn.Served(apiServices)
	err = s.eachReadable(ctx, c.folderOf("customresourcedefinitions"), func(crd objects.Typed) error {
		catalog = append(catalog, kinds.Custom(crd, c.folderOf)...)
		return nil
	})
	if err != nil {
		return nil, err
	}
	for rest := index.Everything; ; {
		path, folder, err := c.nextObject(ctx, s.keys(), rest)
		if err != nil {
			return nil, err
		}
		if path == nil {
			break
		}
		rest.Key = request.Prefix([]byte(folder)).End
		if catalog.InFolder(folder) != nil {
			continue
		}
		found, err := s.resourcesIn(ctx, *path, folder, builtIn)
		if err != nil {
			return nil, err
		}
		for _, r := range found {
			if catalog.Admits(r) {
				catalog = append(catalog, r)
			}
		}
	}
	catalog.Sort()
	return &API{catalog, release}, nil
}

func (s *state) readRelease(ctx context.Context) (*version.Version, error) {
	release := version.MajorMinor(1, kinds.AssumedRelease)
	for _, sign := range kinds.ReleaseSigns {
		_, exists, err := s.keys().Get(ctx, []byte(s.cluster.folderOf(sign.Resource)+sign.Name))
		if err != nil {
			return nil, err
		}
		if exists {
			release = version.MajorMinor(1, sign.Minor)
		}
	}
	release = release.WithPatch(0)
	err := s.eachReadable(ctx, s.cluster.folderOf("nodes"), func(node objects.Typed) error {
		release = kinds.RaisedByKubelet(release, node)
		return nil
	})
	return release, err
}

func (s *state) namesIn(ctx context.Context, folder string) (names []string, err error) {
	err = s.keys().Range(ctx, request.Prefix([]byte(folder)), func(key []byte, _ index.Record) error {
		names = append(names, string(key[len(folder):]))
		return nil
	})
	return names, err
}

// nextObject returns the first object of a span with its folder, or nil.
func (c *Cluster) nextObject(ctx context.Context, keys index.View, span request.Span) (path *kube.Path, folder string, err error) {
	err = keys.Range(ctx, span, func(key []byte, _ index.Record) error {
		parsed, isObject := c.prefixes.Parse(slices.Clone(key))
		if !isObject {
			return nil
		}
		path, folder = &parsed, parsed.Folder(key)
		return Stop
	})
	return path, folder, unlessStopped(err)
}

// resourcesIn is for a folder that has objects although the release seems not to serve it.
// It takes the kind of an unknown one from its first readable object.
func (s *state) resourcesIn(ctx context.Context, path kube.Path, folder string, builtIn kinds.Catalog) (kinds.Catalog, error) {
	// The API server keeps its own notes in these, and does not serve them.
	if path.Group == nil && slices.Contains([]string{"masterleases", "peerserverleases", "ranges"}, string(path.Resource)) {
		return nil, nil
	}
	if builtIn.InFolder(folder) != nil {
		return slices.DeleteFunc(slices.Clone(builtIn), func(r *kinds.Resource) bool { return r.Folder != folder }), nil
	}
	var kind schema.GroupVersionKind
	err := s.eachReadable(ctx, folder, func(object objects.Typed) error {
		kind = object.GetObjectKind().GroupVersionKind()
		return Stop
	})
	return kinds.Catalog{kinds.Found(cmp.Or(kind, guessKind(path)), string(path.Resource), folder, path.Namespace != nil)}, err
}

// guessKind is for a folder in which no value can be read.
func guessKind(path kube.Path) schema.GroupVersionKind {
	group := strings.ReplaceAll(cmp.Or(string(path.Group), string(path.Root)), "/", ".")
	return schema.GroupVersionKind{Group: group, Version: "v1", Kind: strings.TrimSuffix(string(path.Resource), "s")}
}

func (s *state) keys() index.View { return s.stretch.Records.At(s.Revision) }

func (s *state) eachReadable(ctx context.Context, folder string, visit func(objects.Typed) error) error {
	var values store.RefReader
	return unlessStopped(s.keys().Range(ctx, request.Prefix([]byte(folder)), func(key []byte, r index.Record) error {
		stored, err := values.Read(r.Ref)
		if err != nil {
			return err
		}
		if object, _, opaque := objects.OpenTyped(s.cluster.encryption, key, stored.Value); opaque == nil {
			return visit(object)
		}
		return nil
	}))
}
