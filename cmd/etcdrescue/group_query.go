package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcdrescue/internal/evidence"
	"github.com/etcdrescue/etcdrescue/internal/request"
	"github.com/etcdrescue/etcdrescue/internal/source"
	"github.com/etcdrescue/etcdrescue/internal/text"
	"github.com/etcdrescue/etcdrescue/internal/timeline"
)

func (a *app) keyCommands() []*cobra.Command {
	return []*cobra.Command{a.getCommand(), a.historyCommand(), a.undeleteCommand(), a.duCommand(), a.diffCommand()}
}

func (a *app) fileCommands() []*cobra.Command {
	return []*cobra.Command{
		parentCommand("wal", "List or sum up the log's entries", a.walDumpCommand(), a.walStatsCommand()),
		parentCommand("snap", "List or decode the raft snapshots", a.snapListCommand(), a.snapDumpCommand()),
	}
}

func parentCommand(name, short string, children ...*cobra.Command) *cobra.Command {
	var names, examples []string
	for _, child := range children {
		first, _, _ := strings.Cut(child.Example, "\n")
		names, examples = append(names, child.Name()), append(examples, first)
	}
	parent := &cobra.Command{
		Use: name, Short: short, Example: strings.Join(examples, "\n"), Args: cobra.ArbitraryArgs,
		RunE: func(c *cobra.Command, args []string) error {
			if len(args) == 0 {
				return c.Help()
			}
			return usageError(c, "expected %s after %q, and got %s", strings.Join(names, " or "), name, text.Escape(args[0]))
		},
	}
	parent.AddCommand(children...)
	return parent
}

// keyArgs reads "[SOURCE...] KEY" with etcdctl's flags for ranges.
type keyArgs struct{ isPrefix, isStart bool }

func (k *keyArgs) addFlags(c *cobra.Command) {
	c.Flags().BoolVar(&k.isPrefix, "prefix", false, "all keys that start with KEY")
	c.Flags().BoolVar(&k.isStart, "from-key", false, "all keys from KEY on")
	c.MarkFlagsMutuallyExclusive("prefix", "from-key")
}

func (k *keyArgs) split(c *cobra.Command, args []string) (sources []string, span request.Span, err error) {
	sources, key := args[:len(args)-1], args[len(args)-1]
	if _, err := os.Stat(key); err == nil && len(sources) == 0 && key != "/" {
		return nil, span, usageError(c, "%s is a path; name both a SOURCE and a KEY", text.Escape(key))
	}
	switch span.Key = []byte(key); {
	case k.isPrefix:
		span = request.Prefix(span.Key)
	case k.isStart:
		span.End = []byte{0}
	case key == "":
		err = usageError(c, "the KEY is empty; add --prefix for all keys")
	}
	return sources, span, err
}

// readKeys runs a query on the sources' keys. It says first where they come from,
// if that is not simply the db and the log after it.
func (a *app) readKeys(ctx context.Context, sources []string, observer timeline.Observer, query func(*timeline.Timeline) error) error {
	return a.readTimeline(ctx, sources, timeline.Options{Observer: observer}, func(t *timeline.Timeline) error {
		if !slices.ContainsFunc(t.Sources, holdsKeys) {
			return errors.New(t.Sources[0].Label + ` holds no keys, as no .snap file does; name the data dir, or see "etcdrescue snap dump"`)
		}
		notes := t.Warnings
		if t.Base != nil && slices.ContainsFunc(t.Bases, func(b *timeline.Base) bool { return b.Unfit != "" }) {
			notes = slices.Concat(t.Why(), []string{fmt.Sprintf("the keys come from %s (%s) and the log up to entry %d", t.Base.Name(), t.Base.Kind, t.End)}, notes)
		}
		a.note(notes...)
		err := query(t)
		if errors.Is(err, timeline.ErrNoBase) {
			return a.incomplete(err.Error() + `; "etcdrescue history" shows what the log still has`)
		}
		return err
	})
}

func holdsKeys(s *evidence.Source) bool { return s.Kind != source.Snapshot }

func (a *app) note(notes ...string) {
	for _, note := range notes {
		a.say("Note: " + note + ".")
	}
}

// conclude follows the results with a message.
func (a *app) conclude(message string) error {
	err := a.out.Flush()
	if err == nil {
		a.say(message)
	}
	return err
}

// jsonLines returns an encoder that prints one document a line.
func (p *page) jsonLines() *json.Encoder {
	encoder := json.NewEncoder(p)
	encoder.SetEscapeHTML(false)
	return encoder
}

// failure returns the error of any write so far, so that a stream can stop.
func (p *page) failure() error {
	_, err := p.Write(nil)
	return err
}

// numberOrDash gives a dash for zero, which stands for unknown.
func numberOrDash[T int64 | uint64](n T) string {
	if n == 0 {
		return "-"
	}
	return strconv.FormatUint(uint64(n), 10)
}

func decimal(n int64) string { return strconv.FormatInt(n, 10) }

// firstOf returns the first most items, or all if most is zero, and how many are left out.
func firstOf[T any](items []T, most uint) (first []T, rest int) {
	if most == 0 || uint(len(items)) <= most {
		return items, 0
	}
	return items[:most], len(items) - int(most)
}
