package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/query/keys"
	"github.com/etcdrescue/etcdrescue/internal/query/undelete"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

type undeleteFlags struct {
	keyArgs
	search  undelete.Search
	decodes bool
	target  clientv3.ConfigSpec
}

func (a *app) undeleteCommand() *cobra.Command {
	var f undeleteFlags
	c := &cobra.Command{
		Use:   "undelete [SOURCE...] KEY",
		Short: "Find the last values of deleted keys, and put them back",
		Long: `Find the last value of each deleted key: in the db's history, then in the WAL,
then in the db's freed pages, so that it can work after a compaction too.

By itself it lists the keys. -w json adds their values, --decode prints them as
Kubernetes manifests, and --endpoints puts them into a running cluster, without
their leases and only where the key is absent.`,
		Example: `  etcdrescue undelete etcd-copy /registry/configmaps/shop/ --prefix
  etcdrescue undelete etcd-copy /registry/configmaps/shop/menu --decode
  etcdrescue undelete etcd-copy /config/ --prefix --since-revision 1200 \
      --endpoints https://node1:2379 --cacert ca.crt --cert c.crt --key c.key`,
		Args: takes(1, -1),
		RunE: func(c *cobra.Command, args []string) error {
			sources, span, err := f.split(c, args)
			if err == nil {
				err = a.checkUndelete(c, &f)
			}
			if err != nil {
				return err
			}
			f.search.Span = span
			live := keys.NewRange(span, 0, 0)
			return a.readKeys(c.Context(), sources, live, func(t *session.View) error { return a.undelete(c.Context(), t, live, f) })
		},
	}
	f.addFlags(c)
	flags := c.Flags()
	flags.Int64Var(&f.search.SinceRevision, "since-revision", 0, "only keys known to be deleted at this `revision` or later")
	flags.Uint64Var(&f.search.SinceIndex, "since-index", 0, "only keys known to be deleted at this raft `index` or later")
	flags.StringVar((*string)(&f.search.AtLeast), "at-least", string(undelete.Possible), "the lowest `certainty` to take: possible, likely or certain")
	flags.BoolVar(&f.decodes, "decode", false, "print Kubernetes manifests, as YAML or with -w json as JSON")
	addClientFlags(c, &f.target, "put the keys into the cluster at these `URLs`")
	c.MarkFlagsMutuallyExclusive("decode", "endpoints")
	return c
}

func (a *app) checkUndelete(c *cobra.Command, f *undeleteFlags) error {
	f.search.AtLeast = undelete.Certainty(strings.ToLower(string(f.search.AtLeast)))
	if !slices.Contains(undelete.Certainties, f.search.AtLeast) {
		return usageError(c, "--at-least must be possible, likely or certain")
	}
	return a.checkClientFlags(c, &f.target)
}

func (a *app) undelete(ctx context.Context, t *session.View, live *keys.Range, f undeleteFlags) error {
	found, err := undelete.Find(ctx, t, live, f.search)
	switch {
	case err != nil:
	case len(found.Keys) == 0:
		err = a.conclude(fmt.Sprintf("No value of a deleted key was found. Not deleted: %s.", text.Count(found.Live, "key")))
	case len(f.target.Endpoints) > 0:
		err = a.putBack(ctx, found, &f.target)
	case f.decodes:
		err = found.Each(ctx, func(k *undelete.Key, value []byte) error {
			if k.Certainty != undelete.Certain {
				a.note(fmt.Sprintf("the value of %s is only %s to be its last (from: %s)", k.Name, k.Certainty, k.Origin))
			}
			return a.manifest(k.Name, value, true)
		})
	case a.format.isJSON:
		lines := a.out.jsonLines()
		err = found.Each(ctx, func(k *undelete.Key, value []byte) error {
			return lines.Encode(undeletedJSON{Key: k, Bytes: []byte(k.Name), Value: value})
		})
	default:
		a.out.undeletedRow("SIZE", "DELETED AT", "FROM", "CERTAINTY", "KEY")
		for _, k := range found.Keys {
			a.out.undeleted(k, "")
		}
		err = a.conclude("Nothing was changed. Add -w json or --decode for the values, or --endpoints to put them back.")
	}
	if err != nil {
		return err
	}
	if n := len(found.Valueless); n > 0 {
		err = a.conclude(fmt.Sprintf("No value is left of %s: %s.", text.Count(n, "deleted key"), text.List(found.Valueless, 5)))
	}
	return errors.Join(err, a.incomplete(found.Missing()...))
}

// undeletedJSON has the key and value in base64, as etcd's own JSON has.
type undeletedJSON struct {
	Bytes []byte `json:"key"`
	*undelete.Key
	Value []byte `json:"value,omitempty"`
	// Put says whether the key was absent, and so was written.
	Put *bool `json:"put,omitempty"`
}

func (p *printer) undeletedRow(size, deleted, origin, certainty, key string) {
	p.line("%8s  %-14s  %-10s  %-9s  %s", size, deleted, origin, certainty, key)
}

func (p *printer) undeleted(k *undelete.Key, remark string) {
	deleted := "unknown"
	if k.DeletedAt != 0 {
		deleted = "rev " + decimal(k.DeletedAt)
	} else if k.DeletedIndex != 0 {
		deleted = "index " + numberOrDash(k.DeletedIndex)
	}
	if k.Lease != 0 {
		remark = " (had a lease)" + remark
	}
	p.undeletedRow(text.Size(int64(k.Size)), deleted, string(k.Origin), string(k.Certainty), k.Name.String()+remark)
}

func (a *app) putBack(ctx context.Context, found *undelete.Found, spec *clientv3.ConfigSpec) error {
	target, err := undelete.Dial(ctx, spec)
	if err != nil {
		return err
	}
	defer target.Close()
	written, present := 0, 0
	// A failure to print must not stop the writes halfway, so it waits until the end.
	err = found.Each(ctx, func(k *undelete.Key, value []byte) error {
		put, err := target.PutIfAbsent(ctx, k.Name, value)
		if err != nil {
			return err
		}
		remark := ": put"
		if put {
			written++
		} else {
			present, remark = present+1, ": exists, left alone"
		}
		if a.format.isJSON {
			_ = a.out.jsonLines().Encode(undeletedJSON{Key: k, Bytes: []byte(k.Name), Put: &put})
			return nil
		}
		if written+present == 1 {
			a.out.undeletedRow("SIZE", "DELETED AT", "FROM", "CERTAINTY", "KEY")
		}
		a.out.undeleted(k, remark)
		return nil
	})
	summary := fmt.Sprintf("Put back %d of %s; %d existed already.", written, text.Count(len(found.Keys), "key"), present)
	if err != nil {
		_ = a.conclude(summary + " It is safe to run this again.") // err is the one to report
		return err
	}
	return a.conclude(summary)
}
