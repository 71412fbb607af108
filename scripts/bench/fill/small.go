package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"

	clientv3 "go.etcd.io/etcd/client/v3"
)

const keysPerRequest = 100

// smallKeyWriter returns a function that writes new keys with values of 100 bytes.
func smallKeyWriter(ctx context.Context, s *server) func(writer int) error {
	var written [writers]int
	var sources [writers]*rand.ChaCha8
	for i := range sources {
		sources[i] = rand.NewChaCha8([32]byte{byte(i)})
	}
	return func(writer int) error {
		puts := make([]clientv3.Op, keysPerRequest)
		for i := range puts {
			written[writer]++
			puts[i] = clientv3.OpPut(fmt.Sprintf("/devices/%02d/%09d", writer, written[writer]), string(randomBytes(sources[writer], 100)))
		}
		_, err := s.client.Txn(ctx).Then(puts...).Commit()
		return err
	}
}

func fillSmallKeys(ctx context.Context, s *server) error {
	write := smallKeyWriter(ctx, s)
	if err := s.growTo(ctx, s.megabytes, write); err != nil {
		return err
	}
	s.waitForPurge()
	return round(1, write)
}

// fillHeavyTail leaves a db that has applied none of the requests that cost a replay most memory.
func fillHeavyTail(ctx context.Context, s *server) error {
	const deletedKeys = 150_000
	write := smallKeyWriter(ctx, s)
	for i := range deletedKeys / keysPerRequest {
		if err := write(i % writers); err != nil {
			return err
		}
	}
	if err := s.end(syscall.SIGTERM); err != nil {
		return err
	}
	path := filepath.Join(s.partial, "member", "snap", "db")
	before, err := os.ReadFile(path)
	if err != nil {
		return err
	}
	// A raft snapshot within the tail would be newer than the db that is put back.
	if err := s.start(ctx, "--max-request-bytes=33554432", "--snapshot-count=1000000"); err != nil {
		return err
	}
	if err := errors.Join(writeHeavyTail(ctx, s.client), s.end(os.Kill)); err != nil {
		return err
	}
	return os.WriteFile(path, before, 0o600)
}

func writeHeavyTail(ctx context.Context, client *clientv3.Client) error {
	const leases, valueSize, ttl = 10_000, 20_000_000, 3600
	if _, err := client.Delete(ctx, "/devices/", clientv3.WithPrefix()); err != nil {
		return err
	}
	if _, err := client.Put(ctx, "/large", string(randomBytes(rand.NewChaCha8([32]byte{}), valueSize))); err != nil {
		return err
	}
	return round((leases+writers-1)/writers, func(int) error {
		lease, err := client.Grant(ctx, ttl)
		if err == nil {
			_, err = client.Put(ctx, fmt.Sprintf("/sessions/%x", lease.ID), "held", clientv3.WithLease(lease.ID))
		}
		return err
	})
}
