package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/etcdrescue/etcdrescue/internal/input/repository"
)

// A new base is due when the log is twice the size of the last. With so many keys that takes just
// over a minute, so a minute's load costs what it does in the long run: one base, and its log.
const writesPerSecond, loadKeys, loadValueSize = 500, 17_000, 2000

// ack is a write that etcd has answered.
type ack struct {
	revision int64
	at       time.Time
	took     time.Duration
}

// load makes so many writes, one for each tick, whether or not the last is answered.
func (s server) load(ctx context.Context, count int, tick time.Duration) (acks []ack, err error) {
	var group errgroup.Group
	var mu sync.Mutex
	group.SetLimit(256)
	random, start := rand.New(rand.NewPCG(1, 1)), time.Now()
	for n := range count {
		value := string(valueOf(random, loadValueSize))
		time.Sleep(time.Until(start.Add(time.Duration(n) * tick)))
		group.Go(func() error {
			sent := time.Now()
			response, err := s.Put(ctx, keyOf(n%loadKeys), value)
			if err == nil {
				answered := ack{response.Header.Revision, time.Now(), time.Since(sent)}
				mu.Lock()
				acks = append(acks, answered)
				mu.Unlock()
			}
			return err
		})
	}
	err = group.Wait()
	return acks, err
}

// arrival is when the folder was first seen to hold an entry.
type arrival struct {
	index uint64
	at    time.Time
}

// watch looks at the folder until it holds the entry that comes through last.
func watch(ctx context.Context, folder string, last <-chan uint64) (arrivals []arrival, err error) {
	wanted := uint64(1 << 62)
	for stored := uint64(0); stored < wanted; {
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case wanted = <-last:
		case <-time.After(20 * time.Millisecond):
		}
		histories, err := repository.List(os.DirFS(folder))
		if err != nil || len(histories) == 0 {
			continue
		}
		if end, err := histories[0].End(); err == nil && end.Index > stored {
			stored, arrivals = end.Index, append(arrivals, arrival{end.Index, time.Now()})
		}
	}
	return arrivals, nil
}

func underLoad(ctx context.Context, s settings) ([]figure, error) {
	count, tick := int(s.duration.Seconds()*writesPerSecond), time.Second/writesPerSecond
	var without, with []ack
	var lags []time.Duration
	_, err := s.withServer(ctx, func(etcd server) (err error) {
		_, err = etcd.load(ctx, loadKeys, 0)
		return err
	})
	if err != nil {
		return nil, err
	}
	startCPU, err := s.withServer(ctx, func(server) error { return nil })
	if err != nil {
		return nil, err
	}
	// Its first base is taken under the load, and counts.
	backup := s.tool(ctx, "backup", s.path("etcd"), "--repo", s.path("repo"), "--follow")
	etcdCPU, err := s.withServer(ctx, func(etcd server) (err error) {
		if err := backup.Start(); err != nil {
			return err
		}
		with, lags, err = etcd.loadWithLags(ctx, s, count, tick)
		return errors.Join(err, backup.Process.Signal(syscall.SIGTERM), backup.Wait())
	})
	if err != nil {
		return nil, err
	}
	_, err = s.withServer(ctx, func(etcd server) (err error) {
		without, err = etcd.load(ctx, count/2, tick)
		return err
	})
	if err != nil {
		return nil, err
	}
	etcdCPU -= startCPU
	share := cpuOf(backup).Seconds() / etcdCPU.Seconds()
	return []figure{
		{"Writes a second", fmt.Sprintf("%.0f", float64(count)/with[count-1].at.Sub(with[0].at).Seconds()), "", true},
		{"From the answer to the folder: median, 99th percentile", spread(lags), "1 s at the median", percentile(lags, 50) <= time.Second},
		memoryFigure(peakMiBOf(backup), 128),
		{"CPU time, against etcd's", fmt.Sprintf("%.2f s, %.1f%% of %.1f s", cpuOf(backup).Seconds(), 100*share, etcdCPU.Seconds()), "10%", share <= 0.1},
		{"etcd's write latency without it: median, 99th percentile", spread(latencies(without)), "", true},
		{"The same with it", spread(latencies(with)), "", true},
	}, nil
}

func (s server) loadWithLags(ctx context.Context, in settings, count int, tick time.Duration) (acks []ack, lags []time.Duration, err error) {
	status, err := s.Status(ctx, s.Endpoints()[0])
	if err != nil {
		return nil, nil, err
	}
	// From here on, each entry makes a revision.
	indexOf := func(revision int64) uint64 { return status.RaftIndex + uint64(revision-status.Header.Revision) }
	ctx, cancel := context.WithTimeout(ctx, 10*in.duration)
	defer cancel()
	group, ctx := errgroup.WithContext(ctx)
	last := make(chan uint64, 1)
	var arrivals []arrival
	group.Go(func() (err error) {
		arrivals, err = watch(ctx, in.path("repo"), last)
		return err
	})
	group.Go(func() (err error) {
		acks, err = s.load(ctx, count, tick)
		last <- status.RaftIndex + uint64(len(acks))
		return err
	})
	if err := group.Wait(); err != nil {
		return nil, nil, err
	}
	for _, a := range acks {
		for _, stored := range arrivals {
			if stored.index >= indexOf(a.revision) {
				lags = append(lags, stored.at.Sub(a.at))
				break
			}
		}
	}
	return acks, lags, nil
}

func latencies(acks []ack) (all []time.Duration) {
	for _, a := range acks {
		all = append(all, a.took)
	}
	return all
}

func spread(all []time.Duration) string {
	return fmt.Sprintf("%.1f ms, %.1f ms", percentile(all, 50).Seconds()*1000, percentile(all, 99).Seconds()*1000)
}
