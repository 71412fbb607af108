package main

import (
	"errors"
	"fmt"
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kballard/go-shellquote"
	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdrescue/etcdrescue/fixtures"
)

var (
	// A command stands on a line of its own, perhaps after a prompt or a variable, or in backquotes.
	commandOnItsLine = regexp.MustCompile(`(?m)^ *(?:\$ )?(?:sudo |\w+=\S+ )*(?:bin/)?etcdrescue ([a-z-][^\n]*)$`)
	commandInText    = regexp.MustCompile("`etcdrescue ([^`]+)`")
	// placeholder is a value that the reader fills in, such as TIME or <name>.
	placeholder = regexp.MustCompile(`^([A-Z][A-Z.,=-]*|<.*>|\$.*)$`)
)

// commandsIn returns the arguments of each etcdrescue command in a page. Only those on
// a line of their own are whole.
func commandsIn(page string) (whole, mentioned []string) {
	page = strings.ReplaceAll(page, "\\\n", " ")
	for _, match := range commandOnItsLine.FindAllStringSubmatch(page, -1) {
		if isCode := strings.HasPrefix(match[0], "  ") || strings.HasPrefix(match[0], "$"); isCode {
			whole = append(whole, match[1])
		}
	}
	for _, match := range commandInText.FindAllStringSubmatch(page, -1) {
		mentioned = append(mentioned, match[1])
	}
	return whole, mentioned
}

// parses says why the command would refuse a line before it reads any source.
func parses(line string, isWhole bool) error {
	line, _, _ = strings.Cut(line, " # ")
	words, err := shellquote.Split(line)
	if err != nil {
		return err
	}
	isShell := func(word string) bool { return slices.Contains([]string{"|", "||", "&&", ">", ">>", "2>"}, word) }
	if end := slices.IndexFunc(words, isShell); end >= 0 {
		words = words[:end]
	}
	if len(words) == 0 || placeholder.MatchString(words[0]) {
		return nil
	}
	root := newApp(nil, io.Discard, io.Discard).rootCommand()
	root.InitDefaultHelpCmd()
	root.InitDefaultCompletionCmd()
	c, rest, err := root.Find(words)
	if err != nil {
		return err
	}
	c.InitDefaultHelpFlag()
	c.InitDefaultVersionFlag()
	c.Flags().AddFlagSet(c.InheritedFlags())
	err = c.Flags().ParseAll(rest, func(f *pflag.Flag, value string) error {
		if placeholder.MatchString(value) {
			return nil
		}
		return c.Flags().Set(f.Name, value)
	})
	var noValue *pflag.ValueRequiredError
	switch args := c.Flags().Args(); {
	case !isWhole && errors.As(err, &noValue):
		return nil
	case err != nil:
		return err
	case c.HasSubCommands() && len(args) > 0 && !placeholder.MatchString(args[0]):
		return fmt.Errorf("%s has no command %s", c.CommandPath(), args[0])
	case isWhole && !c.HasSubCommands() && !c.Flags().Changed("help"):
		return c.ValidateArgs(args)
	}
	return nil
}

func manualPages(t *testing.T) map[string]string {
	paths, err := filepath.Glob(filepath.Join(fixtures.Root(), "docs", "*.md"))
	fixtures.Check(t, err)
	pages := map[string]string{}
	for _, path := range append(paths, filepath.Join(fixtures.Root(), "README.md")) {
		pages[filepath.Base(path)] = string(fixtures.Read(t, path))
	}
	return pages
}

func addExamples(pages map[string]string, c *cobra.Command) {
	pages["the help of "+c.CommandPath()] = c.Example
	for _, sub := range c.Commands() {
		addExamples(pages, sub)
	}
}

func TestEveryCommandInTheManualParses(t *testing.T) {
	t.Parallel()
	pages := manualPages(t)
	addExamples(pages, newApp(nil, nil, nil).rootCommand())
	for name, page := range pages {
		whole, mentioned := commandsIn(page)
		for i, line := range append(whole, mentioned...) {
			if err := parses(line, i < len(whole)); err != nil {
				t.Errorf("%s: etcdrescue %s: %v", name, line, err)
			}
		}
	}
	if whole, _ := commandsIn(pages["runbook.md"]); len(whole) < 5 {
		t.Errorf("only these commands were found in the runbook: %q", whole)
	}
}

func TestAnOutdatedCommandIsNoticed(t *testing.T) {
	t.Parallel()
	for _, line := range []string{
		"repair /var/lib/etcd", "wal list /var/lib/etcd", "recover /var/lib/etcd --output new", "recover --out new",
		"recover /var/lib/etcd --to-revision yesterday", "recover /var/lib/etcd --out", "get /var/lib/etcd 'unclosed",
	} {
		whole, _ := commandsIn("Run this:\n\n    sudo etcdrescue " + line + "\n")
		if len(whole) != 1 || parses(whole[0], true) == nil {
			t.Errorf("%s passes as %q", line, whole)
		}
	}
}
