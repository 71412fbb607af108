package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"path"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcdrescue/internal/format/repo"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/kube/clock"
	"github.com/etcdrescue/etcdrescue/internal/output/backup"
	"github.com/etcdrescue/etcdrescue/internal/sys/disk"
	"github.com/etcdrescue/etcdrescue/internal/sys/progress"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

const backupAdvice = `To lose at most a second, run "etcdrescue backup": see docs/backup.md.`

type backupFlags struct {
	backup.Options
	repo, retain, listen string
	recipients           []string
	isPlain              bool
}

func (a *app) backupCommand() *cobra.Command {
	var f backupFlags
	c := &cobra.Command{
		Use:   "backup DATA-DIR --repo DEST",
		Short: "Copy a member's db and every write to a repository",
		Long: `Store a copy of the db now and then, and every committed entry with its time.
Other commands then take the repository as a SOURCE, and --to-time gives any
moment in it. It needs no etcd credentials, and never writes to the data dir.

With --follow it runs until it is stopped. Without, it copies what is new.
DEST is a folder, or s3://bucket/path with AWS's usual variables. The log goes
to stderr, and is JSON with -w json.`,
		Example: `  etcdrescue backup /var/lib/etcd --repo /mnt/backup/etcd --follow
  etcdrescue backup /var/lib/etcd --repo s3://bucket/prod --follow \
    --age-recipient "$PUBLIC_KEY" --listen 127.0.0.1:2390`,
		Args: takes(1, 1),
		RunE: func(c *cobra.Command, args []string) error {
			if err := f.check(c); err != nil {
				return err
			}
			a.bar.clear()
			return a.backup(progress.With(c.Context(), nil), args[0], &f)
		},
	}
	flags := c.Flags()
	flags.SortFlags = false
	flags.StringVar(&f.repo, "repo", "", "the `folder` or URL of the repository")
	flags.BoolVar(&f.Follow, "follow", false, "run until stopped")
	flags.StringArrayVar(&f.recipients, "age-recipient", nil, "encrypt to this public `key`; give it again for more")
	flags.BoolVar(&f.isPlain, "no-encryption", false, "allow a URL without --age-recipient")
	flags.StringVar(&f.retain, "retain", "7d", "keep every moment of this `age` within reach; 0 removes nothing")
	flags.DurationVar(&f.Interval, "interval", time.Second, "the `time` between two uploads")
	flags.StringVar(&f.listen, "listen", "", "serve /metrics and /healthz at this `address`")
	c.MarkFlagsMutuallyExclusive("age-recipient", "no-encryption")
	return c
}

func (f *backupFlags) check(c *cobra.Command) (err error) {
	_, isInHistory := repo.FindHistory(path.Join(f.repo, "object"))
	switch {
	case f.repo == "":
		return usageError(c, "give --repo DEST")
	case !source.IsURL(f.repo) && strings.HasPrefix(strings.ToLower(f.repo), "s3:"): // it would become a folder, and not be encrypted
		return usageError(c, "a bucket is named as s3://bucket/path")
	case isInHistory:
		return usageError(c, "--repo lies in one history; name the folder above that")
	case source.IsURL(f.repo) && len(f.recipients) == 0 && !f.isPlain:
		return usageError(c, "the backup holds every secret of the cluster, so give --age-recipient, or else --no-encryption")
	case f.Interval < 100*time.Millisecond:
		return usageError(c, "--interval must be at least 100ms")
	case f.listen != "" && !f.Follow:
		return usageError(c, "--listen needs --follow")
	}
	if now := time.Now(); f.retain != "0" {
		oldest, err := clock.Parse(f.retain, now)
		if err != nil || !oldest.Before(now) {
			return usageError(c, "--retain expects an age such as 36h or 7d")
		}
		f.Retain = now.Round(0).Sub(oldest)
	}
	f.Encrypt, err = encryptTo(f.recipients)
	return err
}

func (a *app) backup(ctx context.Context, dir string, f *backupFlags) (err error) {
	f.Log, f.Status, f.WALDir, f.TmpDir = a.logger(), &backup.Status{}, a.reading.WALDir, a.reading.TmpDir
	if f.Member, err = f.waitForMember(ctx, dir); err != nil || ctx.Err() != nil {
		return err
	}
	if tmp, err := disk.Resolve(f.TmpDir); f.TmpDir != "" && err == nil && f.Member.Contains(tmp) {
		return disk.Refuse(tmp, "lies in the data dir, which is never written")
	}
	if f.Destination, err = a.openDestination(ctx, f); err != nil {
		return err
	}
	if f.listen != "" {
		listener, err := new(net.ListenConfig).Listen(ctx, "tcp", f.listen)
		if err != nil {
			return fmt.Errorf("--listen: %w", err)
		}
		server := &http.Server{Handler: f.Status.Handler(f.Interval), ReadHeaderTimeout: 10 * time.Second}
		defer io.Closer(server).Close()
		go func() { _ = server.Serve(listener) }() // it ends when it is closed
		f.Log.Info("serving /metrics and /healthz", "address", listener.Addr().String())
	}
	if err := backup.Run(ctx, f.Options); err != nil {
		return err
	}
	figures := f.Status.Figures()
	if a.format.isJSON {
		return writeJSON(a.out, figures)
	}
	a.out.field("Stored", fmt.Sprintf("%s and %s (%s) in %s",
		text.Count(figures.Entries, "entry"), text.Count(figures.Bases, "base"), text.Size(figures.Bytes), text.Escape(f.repo)))
	return nil
}

// waitForMember waits for an empty data dir to be filled if it is to follow: a service may start before etcd.
func (f *backupFlags) waitForMember(ctx context.Context, dir string) (source.Source, error) {
	for hasSaidSo := false; ; hasSaidSo = true {
		member, err := backup.FindMember(ctx, dir, f.WALDir, f.TmpDir)
		if !f.Follow || !errors.Is(err, source.ErrNoData) {
			return member, err
		}
		if !hasSaidSo {
			f.Log.Warn("waiting for etcd to fill its data dir", "dir", dir)
		}
		select {
		case <-ctx.Done():
			return source.Source{}, nil
		case <-time.After(time.Second):
		}
	}
}

func (a *app) openDestination(ctx context.Context, f *backupFlags) (backup.Destination, error) {
	if source.IsURL(f.repo) {
		bucket, err := a.access.openBucket(ctx, f.repo)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", text.Escape(f.repo), err)
		}
		return bucket, nil
	}
	folder, err := backup.OpenFolder(f.repo, f.Member)
	if err == nil && folder.IsOnEtcdsDisk {
		f.Log.Warn("the repository is on etcd's own disk, and will be lost with it")
	}
	return folder, err
}

// logger writes each line at once.
func (a *app) logger() *slog.Logger {
	if a.format.isJSON {
		return slog.New(slog.NewJSONHandler(flushed{a.messages}, nil))
	}
	return slog.New(slog.NewTextHandler(flushed{a.messages}, nil))
}

type flushed struct{ *printer }

func (f flushed) Write(line []byte) (int, error) {
	n, err := f.printer.Write(line)
	return n, errors.Join(err, f.Flush())
}
