package session

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/wal"
)

// Config is what the user may say beside the sources.
type Config struct {
	WALDir, TmpDir string
	// EtcdVersion, if set, is the release line that wrote the sources, whatever they say.
	EtcdVersion cluster.Version
}

// Session is some opened sources.
type Session struct {
	Sources []*evidence.Source
	// Summaries are the sources that are saved output of inspect.
	Summaries []source.Source
	Scratch   *scratch.Space

	config Config
}

// Open finds and opens the sources. The caller closes the result.
func Open(ctx context.Context, args []string, config Config) (*Session, error) {
	return open(ctx, args, config, NotePuts)
}

// Skim is Open for a caller that will seldom hold a db against its log. It is
// faster until then, and slower at that.
func Skim(ctx context.Context, args []string, config Config) (*Session, error) {
	return open(ctx, args, config, nil)
}

func open(ctx context.Context, args []string, config Config, note wal.Noter) (_ *Session, err error) {
	if len(args) == 0 {
		return nil, errors.New("no source was named")
	}
	r := &Session{config: config, Scratch: &scratch.Space{Parent: config.TmpDir}}
	defer func() {
		if err != nil {
			err = errors.Join(err, r.Close())
		}
	}()
	found, err := source.Find(ctx, args, config.WALDir, r.Scratch)
	if err != nil {
		return nil, err
	}
	for _, at := range found {
		if tmp, err := source.Resolve(config.TmpDir); err == nil && config.TmpDir != "" && at.Contains(tmp) {
			return nil, fmt.Errorf("--tmp-dir %s is inside the source %s, which is never written", text.Escape(config.TmpDir), at.Label)
		}
		if at.Kind == source.Summary {
			r.Summaries = append(r.Summaries, at)
			continue
		}
		opened, err := evidence.OpenNoting(ctx, at, note)
		if err != nil {
			return nil, err
		}
		r.Sources = append(r.Sources, opened)
	}
	return r, nil
}

// NeedData fails if a source is only a summary.
func (r *Session) NeedData() error {
	if len(r.Summaries) > 0 {
		return fmt.Errorf("%s is JSON, not etcd data; only inspect takes its own saved output", r.Summaries[0].Label)
	}
	return nil
}

// View weighs the given sources together, or all if none is given.
func (r *Session) View(ctx context.Context, options Options, only ...*evidence.Source) (*View, error) {
	if len(only) == 0 {
		if err := r.NeedData(); err != nil {
			return nil, err
		}
		only = r.Sources
	}
	options.Scratch, options.EtcdVersion = r.Scratch, r.config.EtcdVersion
	return Build(ctx, only, options)
}

// Close closes the files and removes all scratch data. It may be called again.
func (r *Session) Close() error {
	for _, s := range r.Sources {
		s.Close()
	}
	return r.Scratch.Close()
}

// NewFile resolves the path of a file to be written, which must neither exist nor
// lie in a source.
func (r *Session) NewFile(name string) (string, error) {
	path, err := source.Resolve(name)
	if err != nil {
		return "", err
	}
	if _, err := os.Lstat(path); err == nil {
		return "", fmt.Errorf("%s exists, and nothing is ever overwritten", text.Escape(name))
	}
	for _, s := range r.Sources {
		if s.Contains(path) {
			return "", fmt.Errorf("%s is inside the source %s, which is never written", text.Escape(name), s.Label)
		}
	}
	return path, nil
}
