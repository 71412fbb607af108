// Command reset shows a cluster reset in a program that embeds etcd 3.7, as k3s
// does. It grows a cluster through a learner, loses the quorum, resets the
// survivor with one call, and serves again. It uses loopback and a temporary folder.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"os"
	"time"

	etcdrecover "github.com/etcdrescue/etcdrescue/recover"
)

func main() {
	root, err := os.MkdirTemp("", "reset-")
	if err == nil {
		err = errors.Join(run(root), os.RemoveAll(root))
	}
	if err != nil {
		log.Fatal(err)
	}
}

func run(root string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	defer cancel()
	a, errA := newNode(root, "a")
	b, errB := newNode(root, "b")
	if err := errors.Join(errA, errB); err != nil {
		return err
	}
	defer a.stop()
	defer b.stop()
	if err := loseQuorum(ctx, a, b); err != nil {
		return err
	}

	a.stop()
	if err := reset(ctx, a); err != nil {
		return err
	}

	// The same configuration as ever, with no ForceNewCluster.
	if err := a.start(ctx); err != nil {
		return err
	}
	value, err := a.get(ctx, "greeting")
	if err != nil {
		return err
	}
	fmt.Printf("a serves greeting=%s with %d member\n", value, len(a.etcd.Server.Cluster().Members()))
	return a.put(ctx, "greeting", "hello again")
}

// reset is all that a host needs. Its etcd must be stopped.
func reset(ctx context.Context, n *node) error {
	record, err := etcdrecover.Reset(ctx, n.config.Dir, etcdrecover.Options{}, etcdrecover.Config{Logger: slog.Default()})
	var loss *etcdrecover.LossError
	switch {
	case errors.As(err, &loss):
		return fmt.Errorf("ask the operator, then set Options.AcceptLosses to %q: %w", loss.Codes(), err)
	case errors.Is(err, etcdrecover.ErrUnfinished):
		return fmt.Errorf("remove the cause, then call Reset again: %w", err)
	case err != nil:
		return err
	}
	fmt.Printf("reset a at revision %d without %s; the original is kept as %s\n", record.Plan.Revision, record.Plan.Removed[0].Name, record.Original.Member)
	return nil
}

func loseQuorum(ctx context.Context, a, b *node) error {
	if err := a.start(ctx); err != nil {
		return err
	}
	if err := b.join(ctx, a); err != nil {
		return err
	}
	if err := a.put(ctx, "greeting", "hello"); err != nil {
		return err
	}
	fmt.Println("b joined as a learner and became a voter")
	b.stop()
	brief, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	if _, err := a.get(brief, "greeting"); err == nil {
		return errors.New("a still serves without b")
	}
	fmt.Println("b is gone, and a has no quorum")
	return nil
}
