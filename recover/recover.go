// Package recover rebuilds a single-member etcd data dir from what is left of a
// cluster. Import it under another name, since its own hides the builtin:
//
//	import etcdrecover "github.com/etcdrescue/etcdrescue/recover"
//
// [Reset] does all of it in one call. For a preview, [Collect] the sources, make
// a [Plan], look at it, and apply it.
//
// The package guarantees that:
//   - sources are only read, and an in-place recovery keeps the original;
//   - the output is complete or absent;
//   - nothing that the sources once held is dropped without [Options.AcceptLoss];
//   - it never prints, exits or panics.
//
// The caller must stop etcd first, and start the release of etcd that wrote the
// source on the result: that etcd applies the end of the log at its first start.
package recover

import (
	"context"
	"errors"
	"log/slog"
	"strings"

	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/sys/panics"
	"github.com/etcdrescue/etcdrescue/internal/sys/progress"
)

// Errors to test for with errors.Is. See also [LossError].
var (
	// ErrRunning means that etcd, or another process, holds the source.
	ErrRunning = evidence.ErrRunning
	// ErrChanged means that a source was written between reading and applying.
	ErrChanged = evidence.ErrChanged
	// ErrMixed means that the sources are of different clusters or histories.
	ErrMixed = session.ErrMixed
	// ErrOutOfReach means that no source holds the revision or index asked for.
	ErrOutOfReach = session.ErrOutOfReach
	// ErrOptions means that the options are wrong, or too few for these sources.
	ErrOptions = errors.New("wrong options")
	// ErrOutput means that the output cannot go where it was asked to.
	ErrOutput = errors.New("cannot write there")
	// ErrUnfinished means that an in-place swap stopped halfway. etcd refuses the
	// dir, and [Finish], [Reset] or [Undo] completes it.
	ErrUnfinished = errors.New("the swap is not finished, and etcd will not start until it is; nothing is lost: run the same command again")
	// ErrNothingToUndo means that no in-place recovery has left an original here.
	ErrNothingToUndo = errors.New("nothing to undo")
)

// LossError is a refusal: data would be lost. Nothing was written.
type LossError struct {
	Losses []Loss
	// Hopeless means that nothing can be recovered, even with consent.
	Hopeless bool
}

func (e *LossError) Error() string {
	messages := make([]string, len(e.Losses))
	for i, loss := range e.Losses {
		messages[i] = loss.Message
	}
	return "data would be lost: " + strings.Join(messages, "; ")
}

// Config is how the package works. Its zero value will do.
type Config struct {
	// WALDir is the first data dir's WAL folder, if etcd ran with --wal-dir.
	WALDir string
	// TmpDir is where scratch data goes. The default is the system's.
	TmpDir string
	// Output is optional: the dir that [Plan.Apply] will be given. With it, Collect
	// copies the db to an unnamed file on that disk while it checks the sources.
	Output string
	// Logger hears of each step. It is never given keys' values.
	Logger *slog.Logger
	// Progress hears of long work, one call at a time.
	Progress func(Progress)

	beforeStep func(name string) error // lets tests fail or stop each file operation
}

// Progress says that Done of Total bytes of a stage are finished. Total is zero
// if it is not known.
type Progress struct {
	Stage       string
	Done, Total int64
}

func (c Config) log() *slog.Logger {
	if c.Logger == nil {
		return slog.New(slog.DiscardHandler)
	}
	return c.Logger
}

// run is the edge of the package: it reports progress, and lets no panic out.
func run[T any](ctx context.Context, c Config, f func(context.Context) (T, error)) (result T, err error) {
	if c.Progress != nil {
		ctx = progress.With(ctx, func(stage string, done, total int64) { c.Progress(Progress{stage, done, total}) })
	}
	err = panics.Catch(func() (err error) {
		result, err = f(ctx)
		return err
	})
	return result, err
}

// Evidence is some sources, opened and checked. It is not for concurrent use.
type Evidence struct {
	config   Config
	reading  *session.Session
	timeline *session.View
	digest   digest
	early    earlyCopy
}

// Collect reads and checks the sources: data dirs, backups or archives of them.
// The first data dir gives the survivor's identity. The caller closes the result.
func Collect(ctx context.Context, sources []string, config Config) (*Evidence, error) {
	e := &Evidence{config: config}
	_, err := run(ctx, config, func(ctx context.Context) (_ struct{}, err error) {
		if e.reading, err = session.Open(ctx, sources, session.Config{WALDir: config.WALDir, TmpDir: config.TmpDir}); err == nil {
			e.startEarlyCopy()
			e.timeline, err = e.reading.View(ctx, session.Options{Observer: &e.digest})
		}
		return struct{}{}, err
	})
	if err != nil {
		return nil, errors.Join(err, e.Close())
	}
	config.log().InfoContext(ctx, "read the sources", "sources", len(e.reading.Sources), "etcd", e.timeline.Version.String(), "last_index", e.timeline.LastKnownIndex)
	return e, nil
}

// Close closes the sources and removes scratch data. Plans cannot be applied after it.
func (e *Evidence) Close() error {
	if e.reading == nil {
		return nil
	}
	e.early.drop()
	return e.reading.Close()
}

func (e *Evidence) checkUnchanged() error {
	for _, s := range e.reading.Sources {
		if err := s.CheckUnchanged(); err != nil {
			return err
		}
	}
	return nil
}

// Reset turns a stopped member's data dir into a cluster of one, in place, and
// keeps the original for [Undo]. If an earlier call was interrupted, it finishes
// that one instead.
func Reset(ctx context.Context, dataDir string, options Options, config Config) (_ *Record, err error) {
	if finished, err := Finish(ctx, dataDir, config); err != nil || finished != nil && finished.Undone == "" {
		return finished, err
	}
	e, err := Collect(ctx, []string{dataDir}, config)
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, e.Close()) }()
	plan, err := e.Plan(ctx, options)
	if err != nil {
		return nil, err
	}
	return plan.ApplyInPlace(ctx)
}
