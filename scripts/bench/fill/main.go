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
	etcd, dir           string
	smallKeys           bool
	megabytes, segments int
	port                int
}

func main() {
	var s settings
	flag.StringVar(&s.etcd, "etcd", "etcd", "the server")
	flag.StringVar(&s.dir, "dir", "", "the data dir to make")
	flag.BoolVar(&s.smallKeys, "small-keys", false, "write many small keys, and not Kubernetes-like objects")
	flag.IntVar(&s.megabytes, "mb", 1000, "the size of the db")
	flag.IntVar(&s.segments, "segments", 5, "the WAL segments to keep")
	flag.IntVar(&s.port, "port", 11379, "the first of two loopback ports")
	flag.Parse()
	if err := fill(context.Background(), s); err != nil {
		log.Fatal(err)
	}
}

func fill(ctx context.Context, s settings) error {
	partial := s.dir + ".partial"
	if err := os.RemoveAll(partial); err != nil {
		return err
	}
	clientURL, peerURL := "http://127.0.0.1:"+strconv.Itoa(s.port), "http://127.0.0.1:"+strconv.Itoa(s.port+1)
	server := exec.CommandContext(ctx, s.etcd, "--data-dir", partial, "--log-level=error", "--quota-backend-bytes=68719476736", "--max-wals", strconv.Itoa(s.segments),
		"--listen-client-urls", clientURL, "--advertise-client-urls", clientURL,
		"--listen-peer-urls", peerURL, "--initial-advertise-peer-urls", peerURL, "--initial-cluster", "default="+peerURL)
	server.Stderr = os.Stderr
	if err := server.Start(); err != nil {
		return err
	}
	err := errors.Join(load(ctx, s, partial, clientURL), server.Process.Kill())
	if _ = server.Wait(); err != nil { // it only reports the kill
		return err
	}
	return os.Rename(partial, s.dir)
}

func load(ctx context.Context, s settings, dir, url string) error {
	client, err := clientv3.New(clientv3.Config{Endpoints: []string{url}, Logger: zap.NewNop(), DialTimeout: time.Minute})
	if err != nil {
		return err
	}
	defer func() { _ = client.Close() }()
	all := make([]*writer, writers)
	for i := range all {
		all[i] = &writer{id: i, client: client, random: rand.NewChaCha8([32]byte{byte(i)})}
	}
	round := func(writes int) error {
		var group errgroup.Group
		for _, w := range all {
			group.Go(func() (err error) {
				for i := 0; i < writes && err == nil; i++ {
					err = w.write(ctx, s.smallKeys)
				}
				return err
			})
		}
		return group.Wait()
	}
	for size := int64(0); size < int64(s.megabytes)*1e6; {
		if err := round(10); err != nil {
			return err
		}
		status, err := client.Status(ctx, url)
		if err != nil {
			return err
		}
		size = status.DbSize
	}
	// etcd purges every 30 seconds.
	for range 40 {
		if segments, _ := filepath.Glob(filepath.Join(dir, "member", "wal", "*.wal")); len(segments) > s.segments {
			time.Sleep(time.Second)
		}
	}
	return round(1)
}

// writer owns some keys, and knows the revision of each.
type writer struct {
	id        int
	client    *clientv3.Client
	random    *rand.ChaCha8
	revisions []int64
	written   int
}

func (w *writer) value(size int) string {
	value := make([]byte, size)
	_, _ = w.random.Read(value) // it never fails
	return string(value)
}

func (w *writer) write(ctx context.Context, smallKeys bool) error {
	if smallKeys {
		puts := make([]clientv3.Op, 100)
		for i := range puts {
			w.written++
			puts[i] = clientv3.OpPut(fmt.Sprintf("/devices/%02d/%09d", w.id, w.written), w.value(100))
		}
		_, err := w.client.Txn(ctx).Then(puts...).Commit()
		return err
	}
	// As kube-apiserver does: one write in four creates, and all compare first.
	random := rand.New(w.random)
	n := len(w.revisions)
	if n == 0 || random.IntN(4) == 0 {
		w.revisions = append(w.revisions, 0)
	} else {
		n = random.IntN(n)
	}
	resources := []string{"pods", "configmaps", "secrets", "deployments", "replicasets", "events", "endpointslices"}
	key := fmt.Sprintf("/registry/%s/namespace-%02d/object-%06d", resources[n%len(resources)], w.id, n)
	reply, err := w.client.Txn(ctx).If(clientv3.Compare(clientv3.ModRevision(key), "=", w.revisions[n])).
		Then(clientv3.OpPut(key, w.value(1024+random.IntN(7*1024)))).Else(clientv3.OpGet(key)).Commit()
	if err == nil {
		w.revisions[n] = reply.Header.Revision
	}
	return err
}
