// Package reading is the one way from the paths that a user names to opened
// sources and their timeline.
package reading

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/etcdrescue/etcdrescue/internal/evidence"
	"github.com/etcdrescue/etcdrescue/internal/scratch"
	"github.com/etcdrescue/etcdrescue/internal/source"
	"github.com/etcdrescue/etcdrescue/internal/text"
	"github.com/etcdrescue/etcdrescue/internal/timeline"
	"github.com/etcdrescue/etcdrescue/wal"
)

// Places are the folders that the user may name beside the sources.
type Places struct{ WALDir, TmpDir string }

// Reading is some opened sources.
type Reading struct {
	Sources []*evidence.Source
	// Summaries are the sources that are saved output of inspect.
	Summaries []source.Source
	Scratch   *scratch.Space
}

// Open finds and opens the sources. The caller closes the result.
func Open(ctx context.Context, args []string, places Places) (*Reading, error) {
	return open(ctx, args, places, timeline.NotePuts)
}

// Skim is Open for a caller that will seldom hold a db against its log. It is
// faster until then, and slower at that.
func Skim(ctx context.Context, args []string, places Places) (*Reading, error) {
	return open(ctx, args, places, nil)
}

func open(ctx context.Context, args []string, places Places, note wal.Noter) (_ *Reading, err error) {
	if len(args) == 0 {
		return nil, errors.New("no source was named")
	}
	r := &Reading{Scratch: &scratch.Space{Parent: places.TmpDir}}
	defer func() {
		if err != nil {
			err = errors.Join(err, r.Close())
		}
	}()
	found, err := source.Find(ctx, args, places.WALDir, r.Scratch)
	if err != nil {
		return nil, err
	}
	for _, at := range found {
		if tmp, err := source.Resolve(places.TmpDir); err == nil && places.TmpDir != "" && at.Contains(tmp) {
			return nil, fmt.Errorf("--tmp-dir %s is inside the source %s, which is never written", text.Escape(places.TmpDir), at.Label)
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
func (r *Reading) NeedData() error {
	if len(r.Summaries) > 0 {
		return fmt.Errorf("%s is JSON, not etcd data; only inspect takes its own saved output", r.Summaries[0].Label)
	}
	return nil
}

// Timeline weighs the given sources together, or all if none is given.
func (r *Reading) Timeline(ctx context.Context, options timeline.Options, only ...*evidence.Source) (*timeline.Timeline, error) {
	if len(only) == 0 {
		if err := r.NeedData(); err != nil {
			return nil, err
		}
		only = r.Sources
	}
	options.Scratch = r.Scratch
	return timeline.Build(ctx, only, options)
}

// Close closes the files and removes all scratch data. It may be called again.
func (r *Reading) Close() error {
	for _, s := range r.Sources {
		s.Close()
	}
	return r.Scratch.Close()
}

// NewFile resolves the path of a file to be written, which must neither exist nor
// lie in a source.
func (r *Reading) NewFile(name string) (string, error) {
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
