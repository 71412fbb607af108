package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/etcd/membership"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/query/snapdump"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

const noSnapshotYet = "has no .snap file. etcd writes one every 100,000 entries (10,000 from 3.6 on), so a young member has none"

func (a *app) eachSnapDir(ctx context.Context, args []string, query fileQuery) error {
	return a.eachSource(ctx, args, func(s *evidence.Source) bool { return s.Kind == source.DataDir || s.Kind == source.Snapshot },
		`is no data dir or .snap file; for a backup or a db, see "etcdrescue inspect"`, query)
}

func (a *app) snapListCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "list [SOURCE]",
		Short: "List the .snap and .snap.db files, and which one etcd starts from",
		Example: `  etcdrescue snap list /var/lib/etcd
  etcdrescue snap list /var/lib/etcd -w json`,
		Args: takes(0, 1),
		RunE: func(c *cobra.Command, args []string) error {
			return a.eachSnapDir(c.Context(), args, func(_ *session.Session, s *evidence.Source) ([]string, error) {
				files := snapdump.List(s)
				return snapdump.Faults(files), a.snapList(s, files)
			})
		},
	}
}

func (a *app) snapList(s *evidence.Source, files []snapdump.File) error {
	if a.format.isJSON {
		return writeJSON(a.out, struct {
			Source    string          `json:"source"`
			Snapshots []snapdump.File `json:"snapshots"`
		}{s.Label, files})
	}
	if len(files) == 0 {
		return a.conclude(s.Label + " " + noSnapshotYet + ".")
	}
	var rows [][]string
	for _, f := range files {
		rows = append(rows, []string{numberOrDash(f.Index), numberOrDash(f.Term), text.Size(f.Bytes), string(f.Status), text.Escape(filepath.Base(f.File))})
	}
	return a.out.table([]string{"INDEX", "TERM", "SIZE", "STATUS", "FILE"}, rows)
}

func (a *app) snapDumpCommand() *cobra.Command {
	var index uint64
	var withValues bool
	c := &cobra.Command{
		Use:   "dump [SOURCE]",
		Short: "Decode a .snap file: its members and any v2 keys",
		Example: `  etcdrescue snap dump /var/lib/etcd
  etcdrescue snap dump 0000000000000002-00000000000186a1.snap --values`,
		Args: takes(0, 1),
		RunE: func(c *cobra.Command, args []string) error {
			return a.eachSnapDir(c.Context(), args, func(_ *session.Session, s *evidence.Source) ([]string, error) {
				return a.snapDump(s, index, withValues)
			})
		},
	}
	c.Flags().Uint64Var(&index, "index", 0, "the snapshot at this raft `index` (default: the newest)")
	c.Flags().BoolVar(&withValues, "values", false, "print the values of v2 keys too, which may be secrets")
	return c
}

func (a *app) snapDump(s *evidence.Source, index uint64, withValues bool) (missing []string, err error) {
	content, missing := snapdump.Decode(s, index, withValues)
	switch {
	case content == nil && len(missing) > 0:
	case content == nil && index != 0:
		err = fmt.Errorf(`%s has no .snap file at index %d; see "etcdrescue snap list"`, s.Label, index)
	case content == nil:
		err = errors.New(s.Label + " " + noSnapshotYet)
	case a.format.isJSON:
		err = writeJSON(a.out, content)
	default:
		a.out.snapshot(content)
	}
	return missing, err
}

func (p *printer) snapshot(c *snapdump.Content) {
	p.field("File", text.Escape(c.File))
	p.field("Taken at", fmt.Sprintf("index %d, term %d", c.Index, c.Term))
	p.field("Version", cmp.Or(text.Escape(c.ClusterVersion), "not set"))
	p.field("Voters", cmp.Or(joinIDs(c.Voters), "none"))
	if len(c.Learners) > 0 {
		p.field("Learners", joinIDs(c.Learners))
	}
	var members, v2Keys []string
	for _, m := range c.Members {
		members = append(members, membership.Label(m)+" at "+strings.Join(escapeAll(m.PeerURLs), ","))
	}
	p.field("Members", members...)
	if len(c.Removed) > 0 {
		p.field("Removed", joinIDs(c.Removed))
	}
	for _, key := range c.V2Keys {
		switch {
		case key.IsDir:
			v2Keys = append(v2Keys, key.Path.String()+" (an empty directory)")
		case key.Value != nil:
			v2Keys = append(v2Keys, fmt.Sprintf("%s = %s", key.Path, *key.Value))
		default:
			v2Keys = append(v2Keys, fmt.Sprintf("%s (%s)", key.Path, text.Size(int64(key.Size))))
		}
	}
	label := "v2 keys"
	for _, key := range v2Keys { // a value is never wrapped
		p.line("%-*s%s", labelWidth, label, key)
		label = ""
	}
}
