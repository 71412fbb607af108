package main

import (
	"bufio"
	"context"
	"errors"
	"io"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	etcdrecover "github.com/etcdrescue/etcdrescue/recover"
)

type recoverFlags struct {
	etcdrecover.Options
	out                  string
	inPlace, dryRun, yes bool
}

// addDataFlags adds the flags that say which data to keep.
func addDataFlags(flags *pflag.FlagSet, o *etcdrecover.Options) {
	flags.BoolVar(&o.AcceptLoss, "accept-loss", false, "go on although the plan lists a loss")
	flags.BoolVar(&o.DropUncommitted, "drop-uncommitted", false, "leave out entries past the stored commit index")
	flags.Int64Var(&o.ToRevision, "to-revision", 0, "go back to this `revision`")
	flags.Uint64Var(&o.ToIndex, "to-index", 0, "go back to this raft `index`")
	flags.Uint64Var(&o.BumpRevision, "bump-revision", 0, "raise the revision by `N`; needs --mark-compacted")
	flags.BoolVar(&o.MarkCompacted, "mark-compacted", false, "mark all older revisions as compacted")
	flags.BoolVar(&o.Compact, "compact", false, "drop the keys' history")
}

// checkCut refuses a zero, which the library reads as "no cut".
func checkCut(c *cobra.Command, o etcdrecover.Options) error {
	if c.Flags().Changed("to-revision") && o.ToRevision == 0 || c.Flags().Changed("to-index") && o.ToIndex == 0 {
		return usageError(c, "--to-revision and --to-index count from 1")
	}
	return o.Validate()
}

func (a *app) recoverCommand() *cobra.Command {
	var f recoverFlags
	c := &cobra.Command{
		Use:   "recover SOURCE... (--out DIR | --in-place)",
		Short: "Rebuild a data dir for a cluster of one",
		Long: `Rebuild a data dir on which etcd starts as a cluster of one, with every write
that the sources still hold. The first data dir gives the member's identity.
If anything would be lost, it says what, writes nothing and exits with 3.

If the other voters still have a quorum, do not recover: remove this member,
wipe its data dir and add it again.`,
		Example: `  etcdrescue recover /var/lib/etcd --dry-run
  etcdrescue recover /var/lib/etcd --out /var/lib/etcd-new
  etcdrescue recover /var/lib/etcd backup.db --in-place
  etcdrescue recover /var/lib/etcd --to-revision 4711 --out before-the-delete`,
		Args: takes(1, -1),
		RunE: func(c *cobra.Command, sources []string) error {
			if f.inPlace && c.Flags().Changed("out") || !f.inPlace && f.out == "" && !f.dryRun {
				return usageError(c, "give either --out DIR or --in-place, or --dry-run to see the plan")
			}
			if err := checkCut(c, f.Options); err != nil {
				return err
			}
			return a.recover(c.Context(), sources, f)
		},
	}
	flags := c.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.out, "out", "", "write the new data dir to this empty `folder`")
	flags.BoolVar(&f.inPlace, "in-place", false, "swap it into the first data dir, and keep the original beside it")
	flags.BoolVar(&f.dryRun, "dry-run", false, "print the plan and write nothing")
	flags.BoolVarP(&f.yes, "yes", "y", false, "do not ask before --in-place")
	flags.StringVar(&f.Name, "name", "", "the member's `name` (default: as it was)")
	flags.StringSliceVar(&f.PeerURLs, "initial-advertise-peer-urls", nil, "the member's peer `URLs` (default: as they were)")
	flags.BoolVar(&f.KeepClusterID, "keep-cluster-id", false, "keep the cluster ID; old peers exit when they reach this member")
	addDataFlags(flags, &f.Options)
	flags.BoolVar(&f.Defrag, "defrag", false, "drop the db's free pages")
	flags.BoolVar(&f.DropV2, "drop-v2", false, "drop user v2 keys, which etcd 3.6 refuses")
	return c
}

func (a *app) config() etcdrecover.Config {
	return etcdrecover.Config{WALDir: a.reading.WALDir, TmpDir: a.reading.TmpDir}
}

// collect opens the sources for the length of use.
func (a *app) collect(ctx context.Context, sources []string, config etcdrecover.Config, use func(*etcdrecover.Evidence) error) error {
	evidence, err := etcdrecover.Collect(ctx, sources, config)
	if err == nil {
		err = errors.Join(use(evidence), evidence.Close())
	}
	if refusal := (*etcdrecover.LossError)(nil); errors.As(err, &refusal) && a.format.isJSON {
		return errors.Join(err, writeJSON(a.out, preview{Format: etcdrecover.RecordFormat, Refused: true, Losses: refusal.Losses}))
	}
	return err
}

func (a *app) recover(ctx context.Context, sources []string, f recoverFlags) error {
	if f.out != "" {
		if err := etcdrecover.CheckOutput(f.out, sources); err != nil {
			return err
		}
	}
	if f.inPlace && !f.dryRun {
		if err := a.canAsk(f.yes, "--in-place"); err != nil {
			return err
		}
		if done, err := a.finishInterrupted(ctx, sources); done || err != nil {
			return err
		}
	}
	config := a.config()
	if rewrites := f.Defrag || f.Compact || f.BumpRevision > 0; !f.dryRun && !rewrites {
		config.Output = f.out
	}
	return a.collect(ctx, sources, config, func(evidence *etcdrecover.Evidence) error {
		plan, err := evidence.Plan(ctx, f.Options)
		if err != nil {
			return err
		}
		if plan.Refusal() != nil || f.dryRun {
			return a.showPreview(plan, f)
		}
		if f.inPlace {
			return a.recoverInPlace(ctx, plan, f.yes)
		}
		record, err := plan.Apply(ctx, f.out)
		if err != nil {
			return err
		}
		return a.showRecord(record, true)
	})
}

// finishInterrupted reports whether it completed an earlier recovery.
func (a *app) finishInterrupted(ctx context.Context, sources []string) (bool, error) {
	for _, dir := range sources {
		record, err := etcdrecover.Finish(ctx, dir, a.config())
		switch {
		case err != nil:
			return false, err
		case record == nil:
		case record.Undone != "":
			a.say("Finished the undo that was interrupted.")
		default:
			a.say("Finished the recovery that was interrupted, with the flags that it had.")
			return true, a.showRecord(record, true)
		}
	}
	return false, nil
}

func (a *app) recoverInPlace(ctx context.Context, plan *etcdrecover.Plan, yes bool) error {
	dir, err := plan.DataDir()
	if err != nil {
		return err
	}
	if !yes {
		a.messages.plan(plan)
		if err := a.ask(ctx, "Replace the member folder of "+text.Escape(dir)+"? The original is kept beside it."); err != nil {
			return err
		}
	}
	record, err := plan.ApplyInPlace(ctx)
	if err != nil {
		return err
	}
	return a.showRecord(record, yes)
}

func (a *app) canAsk(yes bool, what string) error {
	if _, ok := terminalOf(a.stdin); !ok && !yes {
		return errors.New(what + " changes the data dir, and there is no terminal to ask on; add --yes")
	}
	return nil
}

// ask fails unless the user agrees.
func (a *app) ask(ctx context.Context, question string) error {
	a.say("\n" + question + " [y/N]")
	answers := make(chan string, 1)
	go func(stdin io.Reader) {
		answer, _ := bufio.NewReader(stdin).ReadString('\n') // the end of input is a no
		answers <- strings.ToLower(strings.TrimSpace(answer))
	}(a.stdin)
	select {
	case <-ctx.Done():
		return ctx.Err()
	case answer := <-answers:
		if answer != "y" && answer != "yes" {
			return errors.New("not confirmed; nothing was changed")
		}
		return nil
	}
}
