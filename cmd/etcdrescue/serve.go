package main

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/kube/clock"
	"github.com/etcdrescue/etcdrescue/internal/output/apiserver"
	"github.com/etcdrescue/etcdrescue/internal/query/browse"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

type serveFlags struct {
	encryption             encryptionFlag
	etcdPrefix, kubeconfig string
	revision               int64
	toTime                 clock.Flag
	// command is what follows "--".
	command []string
}

func (a *app) serveCommand() *cobra.Command {
	var f serveFlags
	c := &cobra.Command{
		Use:   "serve [SOURCE...] [-- COMMAND...]",
		Short: "Let kubectl, k9s and helm browse the cluster, at any moment",
		Long: `Serve the sources as a read-only Kubernetes API, on loopback. With a COMMAND,
run that with KUBECONFIG set, and exit with its code. Otherwise serve until
stopped.

"kubectl --as 14:10" or "--as rev=1200" asks the same server about another
moment. "kubectl get -w" plays the changes after the moment.`,
		Example: `  etcdrescue serve snapshot.db -- k9s
  etcdrescue serve /var/lib/etcd --to-time 14:02 -- kubectl get pods -A
  etcdrescue serve /var/lib/etcd --write-kubeconfig dead.yaml`,
		RunE: func(c *cobra.Command, sources []string) error {
			if dash := c.ArgsLenAtDash(); dash >= 0 {
				sources, f.command = sources[:dash], sources[dash:]
			}
			neverWritten := sources
			if len(sources) == 0 {
				neverWritten = a.usualPlaces
			}
			if err := f.check(c, append([]string{a.reading.WALDir}, neverWritten...)); err != nil {
				return err
			}
			a.readBackTo(f.revision, f.toTime.Time)
			return a.read(c.Context(), sources, func(r *session.Session) error {
				browsed := browse.NewSources(r, browse.Options{EtcdPrefix: f.etcdPrefix, Encryption: f.encryption.config})
				t, err := browsed.View(c.Context())
				if err != nil {
					return err
				}
				return a.queryKeys(t, func(t *session.View) error { return a.serve(c.Context(), t, browsed, f) })
			})
		},
	}
	f.encryption.addFlag(c)
	addEtcdPrefixFlag(c, &f.etcdPrefix)
	c.Flags().StringVar(&f.kubeconfig, "write-kubeconfig", "", "the `file` for clients, which is removed at the end (default: a temporary one)")
	c.Flags().Int64Var(&f.revision, "rev", 0, "the cluster at this `revision`")
	c.Flags().Var(&f.toTime, "to-time", "the cluster at this `time`: "+clock.Forms)
	c.MarkFlagsMutuallyExclusive("rev", "to-time")
	return c
}

// check refuses what it can before the sources are read, which may take long.
func (f *serveFlags) check(c *cobra.Command, sources []string) (err error) {
	switch {
	case f.revision < 0:
		return usageError(c, "--rev cannot be negative")
	case c.ArgsLenAtDash() >= 0 && len(f.command) == 0:
		return usageError(c, `no COMMAND follows "--"`)
	case c.Flags().Changed("write-kubeconfig") && f.kubeconfig == "":
		return usageError(c, "--write-kubeconfig is empty")
	}
	if len(f.command) > 0 {
		if _, err := exec.LookPath(f.command[0]); err != nil {
			return fmt.Errorf(`%w; "etcdrescue get --resource" needs no other program`, err)
		}
	}
	if f.kubeconfig != "" {
		f.kubeconfig, err = apiserver.ClaimKubeconfig(f.kubeconfig, sources)
	}
	return err
}

func (a *app) serve(ctx context.Context, t *session.View, sources *browse.Sources, f serveFlags) error {
	// A signal ends the reading. Later, the COMMAND may outlive one, and the server must then go on too.
	lifetime, end := context.WithCancel(context.WithoutCancel(ctx))
	defer end()
	outliveSignals := context.AfterFunc(ctx, end)
	if err := sources.Index(lifetime, t, a.reading.Target); err != nil {
		return err
	}
	moment, err := f.momentOf(sources)
	if err != nil {
		return a.explainRevision(t, err)
	}
	if !outliveSignals() {
		return ctx.Err()
	}
	server, err := apiserver.Start(lifetime, sources, moment)
	if err != nil {
		return err
	}
	err = a.offer(ctx, t, server, moment, f)
	end()
	return errors.Join(err, server.Close())
}

func (f *serveFlags) momentOf(sources *browse.Sources) (*browse.Moment, error) {
	if f.toTime.IsSet() {
		return sources.AtTime(f.toTime)
	}
	return sources.AtRevision(f.revision)
}

// served is what a script needs of a running server.
type served struct {
	Kubeconfig string    `json:"kubeconfig"`
	Server     string    `json:"server"`
	Revision   int64     `json:"revision"`
	Time       time.Time `json:"time"`
	Missing    []string  `json:"missing,omitempty"`
}

// offer lets clients in, until the COMMAND ends or ctx does.
func (a *app) offer(ctx context.Context, t *session.View, server *apiserver.Server, moment *browse.Moment, f serveFlags) (err error) {
	if f.kubeconfig == "" {
		private, err := t.Scratch().Dir()
		if err != nil {
			return err
		}
		f.kubeconfig = filepath.Join(private, "kubeconfig")
	}
	a.note(moment.Notes...)
	missing := moment.Missing()
	for _, reason := range shorten(missing) {
		a.say("Answers may be incomplete: " + reason + ".")
	}
	a.say(fmt.Sprintf("Serving the cluster as it was at %s, revision %d.", clock.Format(moment.Time), moment.Revision))
	if err := server.WriteKubeconfig(f.kubeconfig); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, server.RemoveKubeconfig(f.kubeconfig)) }()

	switch {
	case len(f.command) > 0:
		return a.runClient(ctx, f.command, f.kubeconfig)
	case a.format.isJSON:
		err = a.out.jsonLines().Encode(served{f.kubeconfig, server.URL, moment.Revision, moment.Time, missing})
	default:
		a.say("Stop with Ctrl-C. In another terminal, run:")
		a.out.line("export KUBECONFIG=%s %s", text.Command(f.kubeconfig), noCache)
	}
	if err := errors.Join(err, a.out.Flush()); err != nil {
		return err
	}
	<-ctx.Done()
	return nil
}
