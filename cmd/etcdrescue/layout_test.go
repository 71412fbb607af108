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

// layerOf gives a package's height. A package imports only from its own layer and below.
func layerOf(path string) int {
	switch name := strings.TrimPrefix(path, module); {
	case name == "cluster" || name == "internal/wire":
		return 0
	case name == "wal" || strings.HasPrefix(name, "snap"):
		return 1
	case strings.HasPrefix(name, "internal/"):
		return 2
	case name == "recover":
		return 3
	default:
		return 4
	}
}

func TestImportsRunDownward(t *testing.T) {
	t.Parallel()
	list := exec.CommandContext(t.Context(), "go", "list", "-f", `{{.ImportPath}} {{join .Deps " "}}`, "./...")
	list.Dir = fixtures.Root()
	output, err := list.Output()
	fixtures.Check(t, err)
	public := []string{"cluster", "wal", "snap", "snap/db", "recover"}
	seen := 0
	for line := range strings.Lines(string(output)) {
		paths := strings.Fields(line)
		isPublic := slices.Contains(public, strings.TrimPrefix(paths[0], module))
		if isPublic {
			seen++
		}
		for _, dep := range paths[1:] {
			if strings.HasPrefix(dep, module) && layerOf(dep) > layerOf(paths[0]) ||
				isPublic && (strings.HasPrefix(dep, "k8s.io/api") || strings.Contains(dep, "cobra")) {
				t.Errorf("%s depends on %s", paths[0], dep)
			}
		}
	}
	if seen != len(public) {
		t.Errorf("saw %d of the public packages", seen)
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
