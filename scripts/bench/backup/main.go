// Command backup measures "etcdrescue backup" beside real etcd, and a recovery from what it stores.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"slices"
	"strconv"
	"syscall"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

type settings struct {
	bin, dir     string
	port, rounds int
	duration     time.Duration
}

// figure is one line of the table.
type figure struct {
	what, measured, target string
	isMet                  bool
}

var rows = []struct {
	name    string
	measure func(context.Context, settings) ([]figure, error)
}{
	{"backup: under load", underLoad},
	{"backup: a million entries", millionEntries},
	{"backup: a week of chunks", weekOfChunks},
}

func main() {
	var s settings
	flag.StringVar(&s.bin, "bin", "bin", "the folder with etcdrescue and etcd")
	flag.StringVar(&s.dir, "dir", "bin/bench", "the folder for the data")
	flag.IntVar(&s.port, "port", 11381, "the first of two loopback ports")
	flag.IntVar(&s.rounds, "rounds", 3, "how often each recovery is timed")
	flag.DurationVar(&s.duration, "duration", time.Minute, "how long the load lasts with the backup; without, it lasts half as long")
	only := flag.String("only", "", "a pattern for the rows to measure")
	flag.Parse()
	if err := bench(context.Background(), s, *only); err != nil {
		log.Fatal(err)
	}
}

func bench(ctx context.Context, s settings, only string) error {
	s.dir = filepath.Join(s.dir, "backup")
	for _, row := range rows {
		if isChosen, err := regexp.MatchString(only, row.name); err != nil {
			return err
		} else if !isChosen {
			continue
		}
		if err := errors.Join(os.RemoveAll(s.dir), os.MkdirAll(s.dir, 0o700)); err != nil {
			return err
		}
		figures, err := row.measure(ctx, s)
		if err := errors.Join(err, os.RemoveAll(s.dir)); err != nil {
			return fmt.Errorf("%s: %w", row.name, err)
		}
		fmt.Printf("\n%s, on %d cores\n\n| What | Measured | Target |\n|---|---|---|\n", row.name, runtime.NumCPU())
		for _, f := range figures {
			verdict := map[bool]string{true: ": met", false: ": MISSED"}[f.isMet]
			if f.target == "" {
				verdict = "none"
			}
			fmt.Printf("| %s | %s | %s%s |\n", f.what, f.measured, f.target, verdict)
		}
	}
	return nil
}

func (s settings) path(name string) string { return filepath.Join(s.dir, name) }

func (s settings) tool(ctx context.Context, args ...string) *exec.Cmd {
	return exec.CommandContext(ctx, filepath.Join(s.bin, "etcdrescue"), args...)
}

// server is a real etcd on the dir "etcd".
type server struct {
	*clientv3.Client
	process *exec.Cmd
}

// withServer returns the CPU time that etcd has taken.
func (s settings) withServer(ctx context.Context, use func(server) error) (time.Duration, error) {
	url := func(offset int) string { return "http://127.0.0.1:" + strconv.Itoa(s.port+offset) }
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{url(0)}, Logger: zap.NewNop()})
	if err != nil {
		return 0, err
	}
	process := exec.CommandContext(ctx, filepath.Join(s.bin, "etcd"), "--data-dir", s.path("etcd"), "--log-level=panic",
		"--listen-client-urls", url(0), "--advertise-client-urls", url(0),
		"--listen-peer-urls", url(1), "--initial-advertise-peer-urls", url(1), "--initial-cluster", "default="+url(1))
	if err := process.Start(); err != nil {
		return 0, err
	}
	ready, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	if _, err = client.Get(ready, "ready"); err == nil {
		err = use(server{client, process})
	}
	_ = client.Close() // it only reports that it is closed
	err = errors.Join(err, process.Process.Signal(syscall.SIGTERM))
	_ = process.Wait() // it only reports the signal
	return cpuOf(process), err
}

func cpuOf(ended *exec.Cmd) time.Duration {
	return ended.ProcessState.UserTime() + ended.ProcessState.SystemTime()
}

func peakMiBOf(ended *exec.Cmd) int64 {
	usage, _ := ended.ProcessState.SysUsage().(*syscall.Rusage)
	perMiB := int64(1 << 10)
	if runtime.GOOS == "darwin" {
		perMiB = 1 << 20
	}
	return int64(usage.Maxrss) / perMiB //nolint:unconvert // 32 bits on arm
}

func memoryFigure(peak, most int64) figure {
	return figure{"Peak RSS", fmt.Sprintf("%d MiB", peak), fmt.Sprintf("%d MiB", most), peak <= most}
}

func percentile(all []time.Duration, percent int) time.Duration {
	return slices.Sorted(slices.Values(all))[len(all)*percent/100]
}

func keyOf(n int) string { return fmt.Sprintf("/objects/namespace-%02d/object-%06d", n%50, n) }

// valueOf returns text that compresses to about a third, as Kubernetes' objects do.
func valueOf(random *rand.Rand, size int) []byte {
	var value []byte
	for len(value) < size {
		value = fmt.Appendf(value, `{"name":"field-%d","uid":"%016x"},`, random.IntN(40), random.Uint64())
	}
	return value[:size]
}
