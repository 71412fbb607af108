// Package progress carries a progress callback along with a context, so that
// long loops can report without each function between taking it.
package progress

import (
	"context"
	"io"
	"sync"
)

// Func hears that done of total bytes of a stage are finished. Total is zero if
// it is not known. Calls never overlap.
type Func func(stage string, done, total int64)

type key struct{}

// With returns a context that reports to f, which may be nil.
func With(ctx context.Context, f Func) context.Context {
	if f == nil {
		return ctx
	}
	var mu sync.Mutex
	return context.WithValue(ctx, key{}, Func(func(stage string, done, total int64) {
		mu.Lock()
		defer mu.Unlock()
		f(stage, done, total)
	}))
}

// Stage counts the bytes of one piece of work. It is safe for concurrent use.
type Stage struct {
	mu                    sync.Mutex
	report                Func
	name                  string
	done, reported, total int64
}

// Start begins a stage.
func Start(ctx context.Context, name string, total int64) *Stage {
	report, _ := ctx.Value(key{}).(Func)
	if report != nil {
		report(name, 0, total)
	}
	return &Stage{report: report, name: name, total: total}
}

// Add counts n more bytes.
func (s *Stage) Add(n int64) {
	if s.report == nil {
		return
	}
	const step = 4 << 20
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.done += n; s.done-s.reported >= step {
		s.reported = s.done
		if s.total > 0 {
			s.reported = min(s.done, s.total)
		}
		s.report(s.name, s.reported, s.total)
		s.reported = s.done
	}
}

// End finishes the stage.
func (s *Stage) End() {
	if s.report != nil {
		s.report(s.name, max(s.total, 1), max(s.total, 1))
	}
}

// Writer counts what is written to it.
func (s *Stage) Writer() io.Writer { return counter{s} }

type counter struct{ *Stage }

func (c counter) Write(p []byte) (int, error) {
	c.Add(int64(len(p)))
	return len(p), nil
}
