package backup

import (
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/etcdrescue/etcdrescue/internal/input/repository"
)

// loop names one of the three.
type loop int

const (
	reading loop = iota
	shipping
	keeping
)

// Status is how a backup is doing. The zero value is ready, and it is safe for concurrent use.
type Status struct {
	mu       sync.Mutex
	figures  Figures
	failures [keeping + 1]error
	isBroken bool
}

// Figures count from the start of the process.
type Figures struct {
	// CurrentAt is the time up to which the repository has every committed entry.
	CurrentAt time.Time `json:"current_at,omitzero"`
	// BaseAt is when the newest base was taken.
	BaseAt  time.Time `json:"base_at,omitzero"`
	Index   uint64    `json:"index"`
	Entries int64     `json:"entries"`
	Bases   int64     `json:"bases"`
	Bytes   int64     `json:"bytes"`
	Gaps    int64     `json:"gaps"`
	Errors  int64     `json:"errors"`
}

// Figures returns them as they are now.
func (s *Status) Figures() Figures {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.figures
}

func (s *Status) change(change func(*Figures)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change(&s.figures)
}

func (s *Status) addGap()   { s.change(func(f *Figures) { f.Gaps++ }) }
func (s *Status) addError() { s.change(func(f *Figures) { f.Errors++ }) }

func (s *Status) setBase(b repository.Base) { s.change(func(f *Figures) { f.BaseAt = b.Taken.Time() }) }

func (s *Status) setBroken(isBroken bool) { s.change(func(*Figures) { s.isBroken = isBroken }) }

func (s *Status) addBase(b repository.Base) {
	s.change(func(f *Figures) {
		f.BaseAt, f.Index, s.isBroken = b.Taken.Time(), max(f.Index, b.Index), false
		f.Bases++
		f.Bytes += b.Size
	})
}

func (s *Status) ship(shipped shipment, size int64) {
	s.change(func(f *Figures) {
		if f.Index = shipped.Last; !shipped.currentAt.IsZero() {
			f.CurrentAt = shipped.currentAt
		}
		f.Entries += int64(len(shipped.entries))
		f.Bytes += size
	})
}

func (s *Status) fail(in loop, err error) {
	s.change(func(f *Figures) {
		s.failures[in] = err
		f.Errors++
	})
}

// succeed reports whether the loop had failed before.
func (s *Status) succeed(in loop) (hadFailed bool) {
	s.change(func(*Figures) { hadFailed, s.failures[in] = s.failures[in] != nil, nil })
	return hadFailed
}

// Check says why the repository would not give the present state, or returns nil.
func (s *Status) Check(now time.Time, interval time.Duration) error {
	const patience = 30 * time.Second
	s.mu.Lock()
	defer s.mu.Unlock()
	switch err := errors.Join(s.failures[:]...); {
	case err != nil:
		return err
	case s.isBroken || s.figures.BaseAt.IsZero():
		return errors.New("no base leads to the newest entries yet")
	case now.Sub(s.figures.CurrentAt) > interval+patience:
		return errors.New("the repository is behind: etcd is stopped, cut off or without a leader, or the destination is slow")
	}
	return nil
}

// Handler serves /metrics and /healthz.
func (s *Status) Handler(interval time.Duration) http.Handler {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}))
	const prefix = "etcdrescue_backup_"
	gauge := func(name, help string, value func() float64) {
		registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: prefix + name, Help: help}, value))
	}
	counter := func(name, help string, value func(Figures) int64) {
		options := prometheus.CounterOpts{Name: prefix + name + "_total", Help: help}
		registry.MustRegister(prometheus.NewCounterFunc(options, func() float64 { return float64(value(s.Figures())) }))
	}
	seconds := func(t time.Time) float64 { return float64(max(t.UnixMilli(), 0)) / 1000 }
	gauge("current_timestamp_seconds", "The time up to which every committed entry is stored.", func() float64 { return seconds(s.Figures().CurrentAt) })
	gauge("base_timestamp_seconds", "When the newest base was taken.", func() float64 { return seconds(s.Figures().BaseAt) })
	gauge("index", "The raft index of the last stored entry.", func() float64 { return float64(s.Figures().Index) })
	gauge("healthy", "1 if /healthz passes, and else 0.", func() float64 {
		if s.Check(time.Now(), interval) != nil {
			return 0
		}
		return 1
	})
	counter("entries", "Entries stored.", func(f Figures) int64 { return f.Entries })
	counter("bases", "Bases stored.", func(f Figures) int64 { return f.Bases })
	counter("bytes", "Bytes stored.", func(f Figures) int64 { return f.Bytes })
	counter("gaps", "Gaps in the member's log.", func(f Figures) int64 { return f.Gaps })
	counter("errors", "Failed attempts to read, store or remove.", func(f Figures) int64 { return f.Errors })

	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	mux.HandleFunc("GET /healthz", func(w http.ResponseWriter, _ *http.Request) {
		if err := s.Check(time.Now(), interval); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		_, _ = fmt.Fprintln(w, "ok") // the client has gone
	})
	return mux
}
