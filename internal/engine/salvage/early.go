package salvage

import (
	"context"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/sys/panics"
	"github.com/etcdrescue/etcdrescue/internal/sys/progress"
)

// EarlySearch gathers a db's pages while the caller still compares that db with the log.
// Each of the two keeps one core busy. A nil one is no search.
type EarlySearch struct {
	searching errgroup.Group
	cancel    context.CancelFunc
	pool      *pool
	// stage is set when the search is taken, so that the user sees one stage at a time.
	stage      atomic.Pointer[progress.Stage]
	unreported int64
}

// StartEarlySearch begins on a db that salvage will nearly surely need.
func StartEarlySearch(ctx context.Context, file *evidence.DB) *EarlySearch {
	ctx, cancel := context.WithCancel(ctx)
	s := &EarlySearch{cancel: cancel, pool: emptyPool()}
	s.searching.Go(panics.Guarded(func() error { return s.pool.gather(ctx, File{DB: file}, s.report) }))
	return s
}

func (s *EarlySearch) report(bytes int64) {
	s.unreported += bytes
	if stage := s.stage.Load(); stage != nil {
		stage.Add(s.unreported)
		s.unreported = 0
	}
}

// take waits for the search, and returns its pool as that of f.
func (s *EarlySearch) take(f File, stage *progress.Stage) (*pool, error) {
	s.stage.Store(stage)
	err := s.searching.Wait()
	s.pool.files[0].File = f
	return s.pool, err
}

// Stop ends the search, if it still runs.
func (s *EarlySearch) Stop() {
	if s != nil {
		s.cancel()
		_ = s.searching.Wait() // whoever took its result has had its error
	}
}
