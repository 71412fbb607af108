// Command fill has real etcd write a large data dir, and kills it right after
// the last write, so that the WAL is ahead of the db as in a real disaster.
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
	"strconv"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"
)

const writers = 64

type settings struct {
	etcd, dir, content  string
	megabytes, segments int
	port                int
}

// contents are the kinds of dir that can be made.
var contents = map[string]func(context.Context, *server) error{
	"kubernetes": fillKubernetes,
	"compacted":  fillCompacted,
	"accident":   fillAccident,
	"small-keys": fillSmallKeys,
	"heavy-tail": fillHeavyTail,
}

func main() {
	var s settings
	flag.StringVar(&s.etcd, "etcd", "etcd", "the server")
	flag.StringVar(&s.dir, "dir", "", "the data dir to make")
	flag.StringVar(&s.content, "content", "kubernetes", "kubernetes, compacted, accident, small-keys or heavy-tail")
	flag.IntVar(&s.megabytes, "mb", 1000, "the size of the db")
	flag.IntVar(&s.segments, "segments", 5, "the WAL segments to keep")
	flag.IntVar(&s.port, "port", 11379, "the first of two loopback ports")
	flag.Parse()
	if err := fill(context.Background(), s); err != nil {
		log.Fatal(err)
	}
}

func fill(ctx context.Context, settings settings) error {
	load, known := contents[settings.content]
	if !known {
		return fmt.Errorf("there is no content %q", settings.content)
	}
	s := &server{settings: settings, partial: settings.dir + ".partial"}
	if err := os.RemoveAll(s.partial); err != nil {
		return err
	}
	if err := s.start(ctx); err != nil {
		return err
	}
	if err := errors.Join(load(ctx, s), s.end(os.Kill)); err != nil {
		return err
	}
	return os.Rename(s.partial, s.dir)
}

// server is an etcd on a dir that gets its real name only when it is complete.
type server struct {
	settings
	partial string
	process *exec.Cmd
	client  *clientv3.Client
}

func (s *server) url(offset int) string { return "http://127.0.0.1:" + strconv.Itoa(s.port+offset) }

func (s *server) start(ctx context.Context, flags ...string) (err error) {
	clientURL, peerURL := s.url(0), s.url(1)
	s.client, err = clientv3.New(clientv3.Config{Endpoints: []string{clientURL}, Logger: zap.NewNop(), MaxCallSendMsgSize: 64 << 20})
	if err != nil {
		return err
	}
	s.process = exec.CommandContext(ctx, s.etcd, append(flags,
		"--data-dir", s.partial, "--log-level=panic", "--quota-backend-bytes=68719476736", "--max-wals", strconv.Itoa(s.segments),
		"--listen-client-urls", clientURL, "--advertise-client-urls", clientURL,
		"--listen-peer-urls", peerURL, "--initial-advertise-peer-urls", peerURL, "--initial-cluster", "default="+peerURL,
		"--heartbeat-interval=1000", "--election-timeout=10000", // a request's timeout follows these, and a busy disk stalls
	)...)
	s.process.Stderr = os.Stderr
	return s.process.Start()
}

// end sends a signal to the server, if it runs, and waits for its exit.
func (s *server) end(signal os.Signal) error {
	if s.process == nil {
		return nil
	}
	_ = s.client.Close() // it only reports that it is closed
	err := s.process.Process.Signal(signal)
	_ = s.process.Wait() // it only reports the signal
	s.process = nil
	return err
}

// round has all writers, side by side, make so many writes each.
func round(writes int, write func(writer int) error) error {
	var group errgroup.Group
	for writer := range writers {
		group.Go(func() (err error) {
			for i := 0; i < writes && err == nil; i++ {
				err = write(writer)
			}
			return err
		})
	}
	return group.Wait()
}

// growTo writes until the db has a size.
func (s *server) growTo(ctx context.Context, megabytes int, write func(writer int) error) error {
	for {
		if err := round(10, write); err != nil {
			return err
		}
		status, err := s.client.Status(ctx, s.url(0))
		if err != nil || status.DbSize >= int64(megabytes)*1e6 {
			return err
		}
	}
}

// waitForPurge waits until etcd has removed the old segments, which it does every 30 seconds.
func (s *server) waitForPurge() {
	for range 40 {
		segments, _ := filepath.Glob(filepath.Join(s.partial, "member", "wal", "*.wal")) // the pattern is well formed
		if len(segments) <= s.segments {
			return
		}
		time.Sleep(time.Second)
	}
}

func randomBytes(random *rand.ChaCha8, size int) []byte {
	value := make([]byte, size)
	_, _ = random.Read(value) // it never fails
	return value
}
