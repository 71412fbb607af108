package main

import (
	"fmt"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/input/image"
	"github.com/etcdrescue/etcdrescue/internal/kube/clock"
	"github.com/etcdrescue/etcdrescue/internal/output/carving"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

func (a *app) carveCommand() *cobra.Command {
	var out string
	c := &cobra.Command{
		Use:   "carve IMAGE --out DIR",
		Short: "Find a deleted data dir on a disk",
		Long: `Search a block device or a raw disk image for data dirs that were deleted, and
write one into DIR for each member. Every other command can read those.

IMAGE is only read, and is not mounted. It may be a partition or a whole disk,
with any file system, even one that was formatted again. DIR must be on another
disk. Until carve is done, stop all writes to the disk, and stop fstrim.`,
		Example: `  etcdrescue carve /dev/sdb1 --out /mnt/other/found
  etcdrescue carve disk.img --out found`,
		Args: takes(1, 1),
		RunE: func(c *cobra.Command, args []string) error {
			if out == "" {
				return usageError(c, "give --out DIR, on another disk")
			}
			m, err := image.Open(args[0])
			if err != nil {
				return err
			}
			defer m.Close()
			if points := m.WritableMounts(); len(points) > 0 {
				a.say(fmt.Sprintf("Warning: %s is mounted for writing at %s. Each write there can overwrite the deleted data. Unmount it, or stop what writes to it.",
					text.Escape(m.Name), text.Escape(text.List(points, 3))))
			}
			found, err := carving.Write(c.Context(), m, out, a.reading)
			if err != nil {
				return err
			}
			a.bar.clear()
			if a.format.isJSON {
				return writeJSON(a.out, found)
			}
			return a.showCarved(found)
		},
	}
	c.Flags().StringVar(&out, "out", "", "a new or empty `folder` on another disk")
	return c
}

func (a *app) showCarved(found *carving.Result) error {
	first := found.Dirs[0]
	a.out.paragraph(fmt.Sprintf("Found %s on %s. The furthest comes first.", text.Count(len(found.Dirs), "data dir"), text.Escape(found.Image)))
	a.out.line("")
	if err := a.out.table(carvedTable(found.Dirs)); err != nil {
		return err
	}
	a.out.line("")
	a.out.field("Wrote", text.Escape(filepath.Dir(first.Path)))
	if first.OlderDBs > 0 {
		a.out.field("Kept", "in the first dir, "+text.Count(first.OlderDBs, "older db")+" of the same history")
	}
	const listed = 5
	a.out.field("Doubts", first.Reasons[:min(len(first.Reasons), listed)]...)
	a.out.field("Note", found.Notes...)
	a.out.line("")
	if first.Completeness == carving.Unusable {
		a.out.paragraph("The first dir cannot be recovered without a backup or another member's dir. See what it holds:")
		a.out.command(2, text.Command("etcdrescue", "doctor", first.Path))
		return nil
	}
	a.out.paragraph("If the other members still have a quorum, do not recover. Remove this member and add it again. " +
		"Otherwise, check that the first dir is the cluster that you mean, and recover it:")
	a.out.command(2, text.Command("etcdrescue", "recover", first.Path, "--out", filepath.Join(filepath.Dir(first.Path), "recovered")))
	return nil
}

func carvedTable(dirs []carving.Dir) (header []string, rows [][]string) {
	id := func(id cluster.ID, inferred bool) string {
		switch {
		case id == 0:
			return "unknown"
		case inferred:
			return id.String() + "?"
		}
		return id.String()
	}
	header = []string{"DIR", "CLUSTER", "MEMBER", "REVISION", "KEYS", "STATE"}
	hasTime := slices.ContainsFunc(dirs, func(d carving.Dir) bool { return d.State != nil && !d.Time.IsZero() })
	if hasTime {
		header = append(header, "LAST WRITE")
	}
	for _, d := range dirs {
		member, revision, keys, when := id(d.MemberID, d.IDsInferred), "-", "-", "-"
		if d.MemberName != "" {
			member = text.Escape(d.MemberName)
		}
		if d.State != nil {
			revision, keys = strconv.FormatInt(d.Revision, 10), strconv.Itoa(d.Keys)
		}
		if d.State != nil && !d.Time.IsZero() {
			when = clock.Format(d.Time)
		}
		row := []string{filepath.Base(d.Path), id(d.ClusterID, d.IDsInferred), member, revision, keys, string(d.Completeness), when}
		rows = append(rows, row[:len(header)])
	}
	return header, rows
}
