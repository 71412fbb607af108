package apiserver

import (
	"fmt"
	"log/slog"
	"net/http"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/fixtures/forge"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/output/backup"
	"github.com/etcdrescue/etcdrescue/internal/query/browse"
	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
)

// putAt makes a ConfigMap at an hour of a day that is long past.
func putAt(c *forge.Cluster, name string, hour int) {
	c.Put("/registry/configmaps/shop/"+name, fmt.Sprintf(
		`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "shop", "name": %q, "creationTimestamp": "2026-03-01T%02d:00:00Z"}}`, name, hour))
}

func TestEveryBackupOfAFolderIsWithinReach(t *testing.T) {
	const backups = 7 // more than are kept open
	c, folder := forge.New(t, cluster.V36, 1), t.TempDir()
	revisions := map[string]int64{}
	for i := range backups {
		name := fmt.Sprint("at-", i)
		c.Delete("/registry/configmaps/", "/registry/configmaps0")
		putAt(c, name, i)
		revisions[name] = c.Revision()
		fixtures.CopyTo(t, c.Backup(c.Compact(c.Revision())), filepath.Join(folder, name+".db"))
	}
	served := serve(t, browse.Options{}, folder)
	var clients sync.WaitGroup
	for name, revision := range revisions {
		clients.Go(func() { served.get(configMaps, fmt.Sprint("Impersonate-User: rev=", revision)).names(name).warns("") })
	}
	clients.Wait()
	served.get(configMaps).names("at-6")
	served.get(configMaps, "Impersonate-User: rev=0").names("at-6")
	served.get(configMaps, "Impersonate-User: rev=99").is(http.StatusBadRequest, "future revision")
}

func TestAllOfARepositoryIsWithinReach(t *testing.T) {
	c, repository := forge.New(t, cluster.V36, 1), t.TempDir()
	c.Put("/registry/namespaces/shop", protobufOf(t, "v1", "Namespace", "shop"))
	for _, name := range []string{"a", "b", "c", "d"} { // they get the revisions 3, 5, 7 and 9
		putConfigMap(c, name, "web", "")
		c.Delete("/registry/configmaps/shop/"+name, "")
		c.Compact(c.Revision())
		members, err := source.Find(t.Context(), []string{c.Dir(forge.Files{})}, "", &scratch.Space{})
		fixtures.Check(t, err)
		destination, err := backup.OpenFolder(repository, members[0])
		fixtures.Check(t, err)
		// With so little log, each pass takes a base.
		fixtures.Check(t, backup.Run(t.Context(), backup.Options{
			Member: members[0], Destination: destination, MostLog: 1, Interval: time.Second, Log: slog.New(slog.DiscardHandler), Status: &backup.Status{},
		}))
	}
	served := serve(t, browse.Options{}, repository)
	served.get(configMaps).names("").warns("")
	served.get(configMaps, "Impersonate-User: rev=7").names("c").warns("")
	served.get(configMaps, "Impersonate-User: rev=5").names("b").warns("")
	served.get(configMaps+"?watch=1", "Impersonate-User: rev=5").events("ADDED:b@5 DELETED:b@6 ADDED:c@7 DELETED:c@8 ADDED:d@9 DELETED:d@10").warns("")
	served.get(configMaps, "Impersonate-User: rev=3").is(http.StatusGone, "an older backup")
}

func TestATimeOfDayIsOneOfTheDatasLastDay(t *testing.T) {
	c := serveForged(t, func(c *forge.Cluster) {
		putAt(c, "a", 13)
		putAt(c, "b", 14)
		putAt(c, "c", 15)
	})
	c.get(configMaps, "Impersonate-User: 14:02 UTC").names("a b")
	c.get(configMaps, "Impersonate-User: 14:02+01:00").names("a")
	c.get(configMaps, "Impersonate-User: 16:00 UTC").is(http.StatusBadRequest, "2026-03-01 16:00:00 UTC is after the data")
	c.get(configMaps, "Impersonate-User: 2026-03-02 14:02 UTC").is(http.StatusBadRequest, "is after the data")
	c.get(configMaps, "Impersonate-User: 20m").is(http.StatusBadRequest, "is after the data")
	c.get("/api/v1", "Impersonate-User: 20m").has("configmaps").warns("is after the data")
}
