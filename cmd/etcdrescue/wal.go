package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/kube/clock"
	"github.com/etcdrescue/etcdrescue/internal/query/waldump"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/wal"
)

// fileQuery prints what one source's files hold, and returns what is missing.
type fileQuery func(r *session.Session, s *evidence.Source) (missing []string, err error)

// eachSource runs a query on each source that has the files for it: an archive
// may hold several. lack says what the others do not have.
func (a *app) eachSource(ctx context.Context, args []string, has func(*evidence.Source) bool, lack string, query fileQuery) error {
	return a.readFiles(ctx, args, func(r *session.Session) error {
		if err := r.NeedData(); err != nil {
			return err
		}
		sources := slices.DeleteFunc(slices.Clone(r.Sources), func(s *evidence.Source) bool { return !has(s) })
		if len(sources) == 0 {
			return errors.New(r.Sources[0].Label + " " + lack)
		}
		var allMissing []string
		for _, s := range sources {
			if len(sources) > 1 && !a.format.isJSON {
				a.out.line("== %s", s.Label)
			}
			missing, err := query(r, s)
			if err != nil {
				return err
			}
			for _, reason := range missing {
				if len(sources) > 1 {
					reason = s.Label + ": " + reason
				}
				allMissing = append(allMissing, reason)
			}
		}
		return a.incomplete(shorten(allMissing)...)
	})
}

func (a *app) eachLog(ctx context.Context, args []string, query fileQuery) error {
	return a.eachSource(ctx, args, func(s *evidence.Source) bool { return s.Log != nil },
		"has no WAL; expected a data dir or a .wal file, or --wal-dir if etcd ran with that", query)
}

type walDumpFlags struct {
	waldump.Options
	types       []string
	key, prefix string
	withEffects bool
	bounds      timeBounds
	encryption  encryptionFlag
	// prefixAt is the number of arguments before a --prefix without a value, or -1.
	prefixAt int
	// prefixes counts how often --prefix was given.
	prefixes int
}

func (a *app) walDumpCommand() *cobra.Command {
	f := walDumpFlags{prefixAt: -1}
	c := &cobra.Command{
		Use:   "dump [SOURCE]",
		Short: "List the log's entries, with any damage in its place",
		Long: `List the log's entries as raft sees them, with any damage in its place.

The WAL has no clock. A time is shown where one can be inferred, as a lower
bound. --from-time and --to-time need the times in Kubernetes objects.
An effect marked ~ was found by content, and not by a replay.`,
		Example: `  etcdrescue wal dump /var/lib/etcd --start-index 1000 --effects
  etcdrescue wal dump /var/lib/etcd --prefix /registry/secrets/
  etcdrescue wal dump /var/lib/etcd --from-time 14:05 --to-time 14:15
  etcdrescue wal dump /var/lib/etcd --entry-type conf-change,alarm
  etcdrescue wal dump 0000000000000000-0000000000000000.wal --raw`,
		RunE: func(c *cobra.Command, args []string) error {
			args, err := f.resolve(c, args)
			if err != nil {
				return err
			}
			bounds, err := f.bounds.resolve(c)
			if err != nil {
				return err
			}
			// A folder of backups has no log, so only a repository heeds this.
			a.reading.Target = session.Target{Time: bounds.Since, Until: session.Point{Time: bounds.Until}, NeedsAll: bounds.Since.IsZero() && f.First <= 1}
			if bounds.Since.IsZero() && f.First > 1 {
				a.reading.Target.Index = f.First - 1
			}
			return a.eachLog(c.Context(), args, func(r *session.Session, s *evidence.Source) ([]string, error) {
				f := f // each log has its own indexes for the bounds
				if !bounds.IsZero() {
					notes, err := f.Within(c.Context(), s, bounds, f.encryption.decrypter())
					if err != nil {
						return nil, fmt.Errorf("%s: %w", s.Label, err)
					}
					a.note(notes...)
				}
				return waldump.Missing(s, f.Filter), a.walDump(c.Context(), r, s, f)
			})
		},
	}
	f.bounds.addFlags(c)
	f.encryption.addFlag(c)
	flags := c.Flags()
	flags.Uint64Var(&f.First, "start-index", 0, "the first `index` to list")
	flags.Uint64Var(&f.Last, "end-index", 0, "the last `index` to list")
	flags.StringSliceVar(&f.types, "entry-type", nil, "only entries of these `types`: "+strings.Join(waldump.KindNames(), ", "))
	flags.StringVar(&f.key, "key", "", "only entries that name this `key`, or end its lease")
	flags.BoolFunc("prefix", "as --key, for all keys with a prefix: --prefix P, or --key P --prefix", func(value string) error {
		f.prefixes++
		if value == "true" {
			f.prefixAt = flags.NArg()
		} else {
			f.prefix = value
		}
		return nil
	})
	flags.BoolVar(&f.Raw, "raw", false, "list every record as written, with its offset")
	flags.BoolVar(&f.withEffects, "effects", false, "show the revision that each entry made, its branch, or why it was rejected")
	flags.BoolVar(&f.Values, "values", false, "print the values too, which may be secrets")
	return c
}

// resolve completes the filter, and returns the arguments that are sources.
func (f *walDumpFlags) resolve(c *cobra.Command, args []string) (_ []string, err error) {
	if f.Kinds, err = waldump.ParseKinds(f.types); err != nil {
		return nil, err
	}
	if !c.Flags().Changed("end-index") {
		f.Last = math.MaxUint64
	}
	switch hasKey, hasPrefix := c.Flags().Changed("key"), c.Flags().Changed("prefix"); {
	case f.prefixes > 1: // as a switch, it has the same value each time
		return nil, repeatError(c, "prefix")
	case f.First > f.Last:
		return nil, usageError(c, "--start-index is above --end-index")
	case hasKey && f.prefixAt >= 0:
		f.Keys = new(request.Prefix([]byte(f.key)))
	case hasKey && hasPrefix:
		return nil, usageError(c, "--key and --prefix both name keys")
	case hasKey:
		f.Keys = &request.Span{Key: []byte(f.key)}
	case f.prefixAt >= len(args):
		return nil, usageError(c, "--prefix needs a prefix after it, or --key")
	case f.prefixAt >= 0:
		f.Keys = new(request.Prefix([]byte(args[f.prefixAt])))
		args = slices.Delete(args, f.prefixAt, f.prefixAt+1)
	case hasPrefix:
		f.Keys = new(request.Prefix([]byte(f.prefix)))
	}
	return args, takes(0, 1)(c, args)
}

func (a *app) walDump(ctx context.Context, r *session.Session, s *evidence.Source, f walDumpFlags) error {
	if f.withEffects {
		t, err := r.View(ctx, session.Options{}, s)
		if err != nil {
			return err
		}
		if f.Effects, _, err = t.Effects(ctx); err != nil {
			return err
		}
		if t.Base == nil {
			a.note("no effect can be shown: " + session.ErrNoBase.Error())
		}
	}
	if !a.format.isJSON {
		return waldump.Dump(ctx, s, f.Options, (&logPrinter{printer: a.out, raw: f.Raw}).print)
	}
	lines := a.out.jsonLines()
	var line struct {
		Source string `json:"source,omitempty"`
		*waldump.Line
	}
	if len(r.Sources) > 1 {
		line.Source = s.Label
	}
	return waldump.Dump(ctx, s, f.Options, func(l *waldump.Line) error {
		line.Line = l
		return lines.Encode(&line)
	})
}

// logPrinter prints one line a record. It never wraps, for the sake of grep.
type logPrinter struct {
	*printer
	raw, started, pastCommit bool
	segment                  string
	time                     clock.Time
}

func (p *logPrinter) print(l *waldump.Line) error {
	p.headings(l)
	index, term, kind := "", "", l.Record
	switch {
	case l.IsEntry():
		index, term, kind = numberOrDash(l.Index), numberOrDash(l.Term), l.Type
	case l.Record == waldump.DamageLine:
		p.line("!! DAMAGE in %s at offset %d\n!! %s", text.Escape(l.Segment), l.Offset, l.Text)
		return p.failure()
	}
	if p.raw {
		p.cell(decimal(l.Offset), 8)
		p.cell(decimal(l.Size), 7)
	}
	p.cell(index, 9)
	p.cell(term, 4)
	p.cell(kind, -12)
	_, _ = p.WriteString(l.Text)
	p.remarks(l)
	return p.WriteByte('\n')
}

// cell pads on the left, or with a negative width on the right. It stands in
// for fmt, which would double the time of a dump.
func (p *logPrinter) cell(content string, width int) {
	const spaces = "                "
	_, _ = p.WriteString(spaces[:max(0, width-len(content))])
	_, _ = p.WriteString(content)
	_, _ = p.WriteString(spaces[:1+max(0, -width-len(content))])
}

func (p *logPrinter) headings(l *waldump.Line) {
	if !p.started && p.raw {
		_, _ = fmt.Fprintf(p, "%8s %7s ", "OFFSET", "SIZE")
	}
	if !p.started {
		p.line("%9s %4s %-12s %s", "INDEX", "TERM", "TYPE", "CONTENT")
	}
	if p.started = true; p.raw && l.Segment != p.segment {
		p.line("-- %s", text.Escape(l.Segment))
		p.segment = l.Segment
	}
	p.time = p.timeMark(p.time, l.Time)
	if l.Uncommitted && !l.Overwritten && !p.pastCommit {
		p.line("-- past the stored commit index; a client may still have been told of these")
		p.pastCommit = true
	}
}

func (p *logPrinter) remarks(l *waldump.Line) {
	if l.User != "" {
		_, _ = p.WriteString(" [user " + l.User.String() + "]")
	}
	if l.Overwritten {
		_, _ = p.WriteString(" [overwritten]")
	}
	if l.Trust != "" && l.Trust != wal.Verified {
		_, _ = p.WriteString(" [" + string(l.Trust) + "]")
	}
	if l.Effect != nil {
		_, _ = p.WriteString(" => " + describeEffect(l.Effect, l.Type))
	}
}

func describeEffect(e *session.Effect, kind string) string {
	var words []string
	if e.Branch != "" {
		words = append(words, e.Branch)
	}
	switch {
	case e.Rejected != "":
		words = append(words, "REJECTED: "+text.Escape(e.Rejected))
	case e.Inferred:
		words = append(words, "revision ~"+decimal(e.Revision))
	case e.Revision != 0:
		words = append(words, "revision "+decimal(e.Revision))
	case slices.Contains([]string{wal.Txn.String(), wal.DeleteRange.String(), wal.LeaseRevoke.String()}, kind):
		words = append(words, "no key changed")
	default:
		words = append(words, "applied")
	}
	if e.Caveat != "" {
		words = append(words, e.Caveat)
	}
	return strings.Join(words, ", ")
}
