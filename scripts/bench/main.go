// Command bench times etcdrescue against etcd's own tools on a large data dir.
// It runs whole processes in interleaved rounds, with the files in the page cache.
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
	"strings"
	"syscall"
	"time"
)

// contender is one command line with its measurements.
type contender struct {
	name    string
	command []string
	seconds []float64
	peakMiB int64
}

func (c *contender) median() float64 {
	return slices.Sorted(slices.Values(c.seconds))[len(c.seconds)/2]
}

// match is one row of the table, with its targets.
type match struct {
	ours, peer *contender
	ratio      float64
	mebibytes  int64
}

type settings struct {
	bin, dir, key, only string
	rounds              int
	targets             bool
}

func main() {
	var s settings
	flag.StringVar(&s.bin, "bin", "bin", "the folder with etcdrescue, etcdutl and readall")
	flag.StringVar(&s.dir, "dir", "", "the data dir")
	flag.StringVar(&s.key, "key", "", "a key for get")
	flag.StringVar(&s.only, "only", "", "a pattern for the commands of ours to time")
	flag.IntVar(&s.rounds, "rounds", 7, "timed rounds, after one to warm up")
	flag.BoolVar(&s.targets, "targets", false, "compare with the targets")
	flag.Parse()
	if err := bench(context.Background(), s); err != nil {
		log.Fatal(err)
	}
}

func matches(s settings, copied, out string) []match {
	ours := func(name string, args ...string) *contender {
		return &contender{name: name, command: append([]string{filepath.Join(s.bin, "etcdrescue")}, args...)}
	}
	etcdutl := func(name string, args ...string) *contender {
		return &contender{name: "etcdutl " + name, command: slices.Concat([]string{filepath.Join(s.bin, "etcdutl")}, strings.Fields(name), []string{copied}, args)}
	}
	rescue := ours("recover --out", "recover", s.dir, "--out", out)
	cp := &contender{name: "cp and sync", command: []string{"sh", "-c", `cp "$0" "$1" && sync "$1"`, copied, out}}
	readAll := &contender{name: "wal.ReadAll", command: []string{filepath.Join(s.bin, "readall"), filepath.Join(s.dir, "member", "wal")}}
	hashKV := etcdutl("hashkv")
	return []match{
		{rescue, etcdutl("snapshot restore", "--skip-hash-check", "--data-dir", out), 1, 128},
		{rescue, cp, 1.15, 128},
		{ours("doctor", "doctor", s.dir), etcdutl("snapshot status"), 0.6, 128},
		{ours("members", "members", s.dir), readAll, 0.25, 64},
		{ours("inspect", "inspect", s.dir), readAll, 0.25, 64},
		{ours("wal dump", "wal", "dump", s.dir), readAll, 0.6, 64},
		{ours("du", "du", s.dir), hashKV, 0.3, 128},
		{ours("get", "get", s.dir, s.key), hashKV, 0.3, 128},
		{ours("inspect --hash", "inspect", s.dir, "--hash"), hashKV, 0.3, 128},
	}
}

func bench(ctx context.Context, s settings) (err error) {
	only, err := regexp.Compile(s.only)
	if err != nil {
		return err
	}
	// etcdutl writes to the db that it reads, so it gets a copy.
	copied, out := s.dir+".db", s.dir+".out"
	defer func() { err = errors.Join(err, os.RemoveAll(copied), os.RemoveAll(out)) }()
	if err := exec.CommandContext(ctx, "cp", filepath.Join(s.dir, "member", "snap", "db"), copied).Run(); err != nil {
		return fmt.Errorf("copying the db: %w", err)
	}
	table := slices.DeleteFunc(matches(s, copied, out), func(m match) bool { return !only.MatchString(m.ours.name) })
	var all []*contender
	for _, m := range table {
		for _, c := range []*contender{m.ours, m.peer} {
			if !slices.Contains(all, c) {
				all = append(all, c)
			}
		}
	}
	for round := range s.rounds + 1 {
		// What ran just before decides how warm the memory and the disk are.
		rand.New(rand.NewPCG(uint64(round), 0)).Shuffle(len(all), func(i, j int) { all[i], all[j] = all[j], all[i] })
		for _, c := range all {
			if err := errors.Join(os.RemoveAll(out), c.measure(ctx, round > 0)); err != nil {
				return err
			}
		}
	}
	report(s, table)
	return nil
}

func (c *contender) measure(ctx context.Context, counts bool) error {
	syscall.Sync() //nolint:errcheck,nolintlint // nobody pays for another's writes; only macOS returns an error
	var stderr strings.Builder
	process := exec.CommandContext(ctx, c.command[0], c.command[1:]...)
	process.Stderr = &stderr
	start := time.Now()
	if err := process.Run(); err != nil {
		return fmt.Errorf("%s: %w\n%s", c.name, err, stderr.String())
	}
	if usage, ok := process.ProcessState.SysUsage().(*syscall.Rusage); counts && ok {
		perMiB := int64(1 << 10)
		if runtime.GOOS == "darwin" {
			perMiB = 1 << 20
		}
		c.seconds, c.peakMiB = append(c.seconds, time.Since(start).Seconds()), max(c.peakMiB, int64(usage.Maxrss)/perMiB) //nolint:unconvert // 32 bits on arm
	}
	return nil
}

func report(s settings, table []match) {
	fmt.Printf("\n%s: medians of %d rounds on %d cores\n\n", filepath.Base(s.dir), s.rounds, runtime.NumCPU())
	fmt.Println("| etcdrescue | Time | Peak RSS | Against | Time | Peak RSS | Ratio | Target |\n|---|---|---|---|---|---|---|---|")
	for _, m := range table {
		ratio, target := m.ours.median()/m.peer.median(), "none"
		if s.targets {
			if target = fmt.Sprintf("%gx, %d MiB: met", m.ratio, m.mebibytes); ratio > m.ratio || m.ours.peakMiB > m.mebibytes {
				target = strings.Replace(target, "met", "MISSED", 1)
			}
		}
		fmt.Printf("| `%s` | %.2f s | %d MiB | `%s` | %.2f s | %d MiB | %.2fx | %s |\n",
			m.ours.name, m.ours.median(), m.ours.peakMiB, m.peer.name, m.peer.median(), m.peer.peakMiB, ratio, target)
	}
}
