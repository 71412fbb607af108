package main

import (
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcdrescue/fixtures"
)

const module = "github.com/etcdrescue/etcdrescue/"

// readers are the public packages that read etcd's files.
const readers = "cluster wal snap snap/db "

// common is what every package from input/ on may import: the readers, the plumbing, the formats, etcd's rules and package kube.
const common = readers + "sys/ format/ etcd/ kube "

// layout lists every package with what it may import from this module. The prefix "internal/" is left out, and a name
// that ends in a slash stands for a whole folder. A package imports only from the lines above its own.
var layout = []struct{ name, mayImport string }{
	{"sys/option", ""},
	{"sys/panics", ""},
	{"sys/progress", ""},
	{"sys/readat", ""},
	{"sys/scratch", "sys/option"},
	{"sys/sorted", "sys/scratch"},
	{"sys/text", ""},
	{"sys/wire", ""},
	{"sys/disk", "sys/text"},
	{"sys/s3", ""},

	{"format/boltpage", ""},
	{"format/gardener", "sys/readat"},
	{"format/kubevalue", "sys/wire"},
	{"format/walframe", "sys/wire"},
	{"format/repo", "sys/readat format/walframe"},
	{"sys/boltfile", "sys/panics format/boltpage"},

	// This is below the readers, so that any package can know a key's path.
	{"kube", "sys/text sys/wire format/kubevalue"},

	{"cluster", ""},
	{"wal", "sys/ format/walframe cluster"},
	{"snap", "sys/ cluster"},
	{"snap/db", "sys/ format/boltpage cluster"},

	{"etcd/quiet", ""},
	{"etcd/torn", "sys/ format/walframe"},
	{"etcd/release", "cluster"},
	{"etcd/kvhash", readers},
	{"etcd/loose", readers + "sys/ format/boltpage"},
	{"etcd/request", readers + "sys/"},
	{"etcd/boot", readers + "etcd/release"},
	{"etcd/membership", readers + "sys/ etcd/release"},
	{"etcd/journal", readers + "etcd/request"},
	{"etcd/v2", readers + "etcd/membership"},

	{"kube/clock", common},

	{"input/realign", common},
	{"input/source", common + "input/realign"},
	{"input/image", common},
	{"input/quorum", common},
	{"input/distro", common + "input/source"},
	{"input/live", common + "input/source"},
	{"input/evidence", common + "input/realign input/source input/live"},
	{"input/backups", common + "kube/clock input/source input/evidence"},
	{"input/repository", common + "kube/clock input/source input/live input/evidence"},
	{"input/unread", common + "input/source input/evidence input/backups"},
	{"input/carve", common + "input/image"},

	{"engine/loss", common},
	{"engine/store", common},
	{"engine/raftlog", common + "input/evidence"},
	{"engine/replay", common + "engine/raftlog engine/store"},
	{"engine/index", common + "engine/raftlog engine/store"},
	{"engine/match", common + "engine/raftlog engine/store engine/index"},
	{"engine/rewind", common + "engine/raftlog engine/store engine/match"},
	{"engine/deltas", common + "engine/loss engine/store engine/rewind"},
	{"engine/verify", common + "input/evidence engine/raftlog engine/store engine/replay engine/index engine/match engine/rewind"},
	{"engine/salvage", common + "input/evidence engine/loss engine/raftlog engine/store engine/replay engine/index engine/match engine/rewind engine/verify"},
	{"engine/plan", common + "engine/loss engine/raftlog engine/verify"},
	{"engine/session", common + "input/ engine/"},
	{"engine/sweep", ""},

	{"kube/encryption", common},
	{"kube/readable", common},
	{"kube/intent", common},
	{"kube/choice", common + "kube/intent"},
	{"kube/cascade", common + "kube/readable kube/intent"},
	{"kube/revisions", common},
	{"kube/objects", common + "kube/encryption"},
	{"kube/tables", "kube/objects"},
	{"kube/kinds", "kube kube/objects kube/tables"},
	{"kube/times", common + "engine/store engine/replay engine/session kube/clock kube/revisions"},

	{"query/du", common + "input/evidence engine/session"},
	{"query/keys", common + "engine/store engine/index engine/replay engine/session kube/clock kube/revisions kube/times"},
	{"query/keys/edits", common + "kube/encryption kube/objects kube/intent query/keys"},
	{"query/browse", common + "engine/store engine/index engine/session kube/ query/keys"},
	{"query/inspect", common + "input/ engine/loss engine/raftlog engine/store engine/replay engine/session"},
	{"query/diff", common + "input/ engine/raftlog engine/store engine/replay engine/session query/keys"},
	{"query/snapdump", common + "input/ query/keys"},
	{"query/waldump", common + "input/ engine/session kube/clock query/du query/keys"},
	{"query/revert", common + "input/ engine/store engine/plan engine/session kube/ query/keys"},
	{"query/doctor", common + "input/ engine/loss engine/raftlog engine/store engine/verify engine/replay engine/plan engine/session kube/ query/du query/keys query/diff"},

	{"output/steps", common + "input/distro"},
	{"output/cluster", common + "kube/cascade kube/readable kube/intent"},
	{"output/datadir", common + "input/ engine/store engine/replay"},
	{"output/swap", common + "input/ engine/plan"},
	{"output/backup", common + "input/source input/live input/repository"},
	{"output/carving", common + "input/ engine/loss engine/session kube/clock"},
	{"output/redact", common + "input/ engine/session"},
	{"output/apiserver", common + "kube/ query/keys query/browse"},
	{"output/report", common + "input/ engine/session kube/clock query/"},

	{"recover", common + "input/ engine/loss engine/raftlog engine/store engine/replay engine/plan engine/session " +
		"kube/clock kube/times query/doctor output/steps output/datadir output/swap"},
	{"cmd/etcdrescue", common + "input/ engine/session kube/ query/ output/apiserver output/backup output/carving output/cluster output/redact output/report recover"},

	{"fixtures", readers + "etcd/loose sys/"},
	{"fixtures/forge", readers + "fixtures"},
	{"fixtures/words", readers + "sys/ engine/raftlog engine/store engine/index fixtures"},
	{"fixtures/kubetest", ""},
	{"fixtures/backuptest", ""},
	{"fixtures/scene", readers + "fixtures"},
	{"fixtures/oracle", readers + "sys/ engine/loss engine/plan engine/session fixtures/scene"},
	{"scripts/bench", ""},
	{"scripts/bench/askapi", ""},
	{"scripts/bench/restoreapi", ""},
	{"scripts/bench/fill", ""},
	{"scripts/bench/backup", readers + "format/repo input/repository"},
	{"scripts/bench/readall", ""},
	{"scripts/bench/scandisk", "sys/ input/"},
}

// shortName gives the name that layout uses for a package of this module.
func shortName(path string) string {
	return strings.TrimPrefix(strings.TrimPrefix(path, module), "internal/")
}

// listPackages maps the short name of each package to one of its lists in "go list": Imports, or Deps.
func listPackages(t *testing.T, field string) map[string][]string {
	t.Helper()
	list := exec.CommandContext(t.Context(), "go", "list", "-f", "{{.ImportPath}} {{join ."+field+` " "}}`, "./...")
	list.Dir = fixtures.Root()
	output, err := list.Output()
	fixtures.Check(t, err)
	packages := map[string][]string{}
	for line := range strings.Lines(string(output)) {
		paths := strings.Fields(line)
		packages[shortName(paths[0])] = paths[1:]
	}
	return packages
}

func isAllowed(mayImport, name string) bool {
	return slices.ContainsFunc(strings.Fields(mayImport), func(entry string) bool {
		isFolder := strings.HasSuffix(entry, "/")
		return entry == name || isFolder && strings.HasPrefix(name, entry)
	})
}

func TestImportsFollowTheLayout(t *testing.T) {
	t.Parallel()
	imports := listPackages(t, "Imports")
	isAbove := map[string]bool{}
	for _, line := range layout {
		paths, exists := imports[line.name]
		if !exists {
			t.Errorf("the layout lists %s, which does not exist", line.name)
		}
		for _, path := range paths {
			if !strings.HasPrefix(path, module) {
				continue
			}
			switch imported := shortName(path); {
			case !isAllowed(line.mayImport, imported):
				t.Errorf("%s may not import %s", line.name, imported)
			case !isAbove[imported]:
				t.Errorf("%s imports %s, which is not above it in the layout", line.name, imported)
			}
		}
		isAbove[line.name] = true
	}
	for name := range imports {
		if !isAbove[name] {
			t.Errorf("the layout does not list %s", name)
		}
	}
}

func isKubernetesAPI(path string) bool { return strings.HasPrefix(path, "k8s.io/api/") }

// The API types are large, and tie their importer to one release of Kubernetes. The benchmark's filler is no part of the binary.
func TestFewPackagesImportTheKubernetesAPI(t *testing.T) {
	t.Parallel()
	var importers []string
	for name, paths := range listPackages(t, "Imports") {
		if slices.ContainsFunc(paths, isKubernetesAPI) && name != "scripts/bench/fill" {
			importers = append(importers, name)
		}
	}
	slices.Sort(importers)
	if want := []string{"kube/kinds", "kube/objects", "kube/tables", "output/apiserver"}; !slices.Equal(importers, want) {
		t.Errorf("k8s.io/api is imported by %q, want only %q", importers, want)
	}
}

// A program that embeds the library, such as k3s, has its own versions of Kubernetes and its own flags.
func TestPublicPackagesReachNeitherKubernetesNorCobra(t *testing.T) {
	t.Parallel()
	dependencies := listPackages(t, "Deps")
	for _, name := range strings.Fields(readers + "recover") {
		if len(dependencies[name]) == 0 {
			t.Errorf("found no dependencies of %s", name)
		}
		for _, path := range dependencies[name] {
			// The prefix also covers k8s.io/apimachinery and k8s.io/apiserver.
			if strings.HasPrefix(path, "k8s.io/api") || strings.Contains(path, "cobra") || strings.Contains(path, "minio-go") || strings.HasPrefix(path, "filippo.io/age") {
				t.Errorf("%s depends on %s", name, path)
			}
		}
	}
}

// leafCommands returns the words of every command that does something itself.
func leafCommands(c *cobra.Command) (all [][]string) {
	for _, sub := range c.Commands() {
		if sub.HasSubCommands() && sub.Name() != "completion" {
			all = append(all, leafCommands(sub)...)
		} else if sub.Name() != "help" {
			all = append(all, strings.Fields(sub.CommandPath())[1:])
		}
	}
	return all
}

func TestEveryHelpHasExamplesAndFitsATerminal(t *testing.T) {
	t.Parallel()
	for _, words := range append(leafCommands(newApp(nil, nil, nil).rootCommand()), nil) {
		help := execute(t, append(words, "--help")...).exits(exitDone).says("Examples:", "etcdrescue "+strings.Join(words, " "))
		for line := range strings.SplitSeq(help.stdout, "\n") {
			if len(line) > defaultWidth {
				t.Errorf("%q: this line has %d columns: %s", words, len(line), line)
			}
		}
	}
}
