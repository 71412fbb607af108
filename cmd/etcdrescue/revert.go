package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/internal/kube"
	"github.com/etcdrescue/etcdrescue/internal/kube/clock"
	livecluster "github.com/etcdrescue/etcdrescue/internal/output/cluster"
	"github.com/etcdrescue/etcdrescue/internal/query/revert"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

type revertFlags struct {
	selectArgs
	bounds                                windowFlags
	target                                clientv3.ConfigSpec
	overwrites, showsFields, showsSecrets bool
	keepsUnknown                          bool
	undo, undoFile                        string
	limit                                 uint
}

func (f *revertFlags) writes() bool { return len(f.target.Endpoints) > 0 }

func (a *app) revertCommand() *cobra.Command {
	var f revertFlags
	c := &cobra.Command{
		Use:   "revert [SOURCE...] [KEY]",
		Short: "Take back an accident in a running cluster",
		Long: `Take back what people deleted, changed and created in some time, and leave all
else as it is now. It needs no backup while the WAL reaches back that far.

By itself it lists the bursts of change, each with its command. With --from-time
or --from-revision it shows what it would do. With --endpoints too, it saves
what it will replace, and writes. It is safe to run that again.

Without a KEY it takes Kubernetes' objects. For other keys, give KEY --prefix.
It exits 2 unless all of the selection is back.`,
		Example: `  etcdrescue revert /var/lib/etcd --live
  etcdrescue revert etcd-copy --from-time 14:10 --to-time 14:12 -n shop --diff
  etcdrescue revert etcd-copy --from-time 20m --release ledger \
      --endpoints https://node1:2379 --cacert ca.crt --cert c.crt --key c.key
  etcdrescue revert etcd-copy /apisix/ --prefix --from-revision 1200`,
		RunE: func(c *cobra.Command, args []string) error {
			if err := a.checkClientFlags(c, &f.target); err != nil {
				return err
			}
			if c.Flags().Changed("undo") {
				return a.undoRevert(c, args, &f)
			}
			sources, query, err := f.query(c, args)
			if err != nil {
				return err
			}
			a.reading.Target = session.Target{NeedsEnd: true, Time: query.FromTime, Revision: query.FromRevision, NeedsAll: !query.HasStart()}
			return a.readKeys(c.Context(), sources, query.Observer(), func(view *session.View) (err error) {
				if query.HasStart() {
					err = a.revert(c, view, query, &f)
				} else {
					err = a.listBursts(c, args, view, query, &f)
				}
				return a.explainRevert(view, err)
			})
		},
	}
	f.addFlags(c)
	f.bounds.addFlags(c)
	flags := c.Flags()
	flags.BoolVar(&f.showsFields, "diff", false, "print the change of each object, field by field")
	flags.BoolVar(&f.showsSecrets, "show-secrets", false, "as --diff, with the values of Secrets and of keys that are not Kubernetes'")
	flags.BoolVar(&f.overwrites, "overwrite", false, "also take back objects that somebody has changed, made or deleted since")
	flags.BoolVar(&f.keepsUnknown, "include-unknown", false, "also take deletions that only a backup shows, and that may lie before the window")
	flags.StringVar(&f.undoFile, "undo-file", "", "save what is replaced in this new `file` (default: in ~/.local/state/etcdrescue)")
	flags.StringVar(&f.undo, "undo", "", "take back the revert that saved this `file`")
	flags.UintVar(&f.limit, "limit", 10, "the `number` of bursts to list, the newest and the largest; 0 for all")
	addClientFlags(c, &f.target, "write to the cluster at these `URLs`")
	return c
}

// query returns the sources among the arguments, and the question.
func (f *revertFlags) query(c *cobra.Command, args []string) (sources []string, q revert.Query, err error) {
	if err := errors.Join(f.check(c), f.bounds.check(c)); err != nil {
		return nil, q, err
	}
	q = revert.Query{Window: f.bounds.window(), Managers: f.choice.Managers, KeepsUnknown: f.keepsUnknown, Crypto: f.encryption.reader()}
	if !q.HasStart() && (f.writes() || f.showsFields || f.showsSecrets) {
		return nil, q, usageError(c, "say where the accident begins, with --from-time or --from-revision. With only a SOURCE, revert lists what it sees")
	}
	// A path that does not exist is more often a mistyped SOURCE than a KEY.
	last := len(args) - 1
	if f.isPrefix || f.isStart || f.rangeEnd != "" || last >= 0 && isAbsent(args[last]) && kube.IsKey([]byte(args[last])) {
		sources, q.Selection, err = f.selection(c, args)
		return sources, q, err
	}
	if last > 0 && isAbsent(args[last]) {
		return nil, q, usageError(c, "the source %s does not exist. If it is a KEY, add --prefix", text.Escape(args[last]))
	}
	q.Selection = f.within(request.Span{})
	return args, q, nil
}

func (a *app) explainRevert(view *session.View, err error) error {
	switch {
	case errors.Is(err, revert.ErrNoObjects):
		return fmt.Errorf("%w. For other keys, give KEY --prefix", err)
	case errors.Is(err, clock.ErrNoClock):
		return fmt.Errorf("%w; give --from-revision and --to-revision instead", err)
	}
	return a.explainRevision(view, err)
}

func (a *app) revert(c *cobra.Command, view *session.View, query revert.Query, f *revertFlags) error {
	ctx := c.Context()
	reversal, err := revert.FindReversal(ctx, view, query)
	if err != nil {
		return err
	}
	a.note(reversal.Notes...)
	if len(reversal.Fleeting) > 0 {
		a.note(fmt.Sprintf("the window holds both the creation and the deletion of %s. To get those back, begin it between the two: %s",
			text.Count(len(reversal.Fleeting), "object"), text.List(keyTexts(reversal.Fleeting), 3)))
	}
	if len(reversal.Routine) > 0 {
		a.note("these programs look like controllers, so their objects are left alone: " + revert.ListTallies(reversal.Routine) + ". --field-manager takes their writes")
	}
	reversal.Set.Overwrites = f.overwrites
	f.choice.KeepSealed(reversal.Concerns)
	gaps := slices.Concat(sourceGaps(reversal), f.gaps(), shorten(reversal.Missing()))
	if len(reversal.Set.Objects) == 0 {
		return a.sayNothingToRevert(gaps)
	}
	a.remindOfGitOps(reversal.Managers)
	work := livecluster.Restoration{Set: reversal.Set, Value: reversal.Value, APIServer: f.encryption.apiServer(reversal.Set.Reader.Prefixes)}
	if f.writes() {
		return a.writeRevert(c, work, reversal.Report, sourcePaths(view), gaps, f)
	}
	report, err := reversal.Preview(ctx, work.APIServer)
	if err != nil {
		return err
	}
	return a.previewRevert(ctx, report, work, gaps, f)
}

func (a *app) previewRevert(ctx context.Context, report *revert.Report, work livecluster.Restoration, gaps []string, f *revertFlags) error {
	if err := a.printReport(ctx, report, work, f); err != nil {
		return err
	}
	err := a.explainReport(report, gaps)
	if planned := len(report.Names(func(o revert.Reverted) bool { return o.Outcome.IsPlanned() })); planned > 0 {
		a.say(fmt.Sprintf("Nothing was changed. Add --diff to see each field, or --endpoints to revert %s.", text.Count(planned, "object")))
	} else {
		a.say("Nothing was changed, and nothing would be.")
	}
	return err
}

// sayNothingToRevert fails, since the user has expected an accident there.
func (a *app) sayNothingToRevert(gaps []string) error {
	const message = "the sources show no change by a person in that selection. Without --from-time and --from-revision, revert lists what it sees"
	if len(gaps) == 0 {
		return errors.New(message)
	}
	a.say("etcdrescue: " + message + ".")
	return a.incomplete(gaps...)
}

// repeatedFlags returns those that were given, for a command that goes on from this one.
func repeatedFlags(c *cobra.Command, isWanted func(name string) bool) (words []string) {
	c.Flags().Visit(func(f *pflag.Flag) {
		list, isList := f.Value.(pflag.SliceValue)
		switch {
		case !isWanted(f.Name):
		case isList:
			words = append(words, "--"+f.Name, strings.Join(list.GetSlice(), ","))
		case f.NoOptDefVal == f.Value.String():
			words = append(words, "--"+f.Name)
		case f.NoOptDefVal != "":
			words = append(words, "--"+f.Name+"="+f.Value.String())
		default:
			words = append(words, "--"+f.Name, f.Value.String())
		}
	})
	return words
}
