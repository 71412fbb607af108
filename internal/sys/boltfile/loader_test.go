package boltfile_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/etcdrescue/etcdrescue/internal/sys/boltfile"
)

var bucketName = []byte("key")

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// keyOf is as long as a revision of etcd's.
func keyOf(i int) []byte { return binary.BigEndian.AppendUint64(make([]byte, 9, 17), uint64(i)) }

func load(t testing.TB, path string, pageSize, count int, value func(int) []byte) {
	file, err := os.Create(path)
	check(t, err)
	loader := boltfile.NewLoader(file, pageSize)
	for i := range count {
		check(t, loader.Add(keyOf(i), value(i)))
	}
	check(t, errors.Join(loader.Finish(string(bucketName)), file.Close()))
}

// expectHolds has bbolt check the file, and walk to and look up each key.
func expectHolds(t *testing.T, file *bolt.DB, values [][]byte) {
	t.Helper()
	check(t, file.View(func(tx *bolt.Tx) error {
		for err := range tx.Check() {
			t.Error(err)
		}
		bucket := tx.Bucket(bucketName)
		cursor := bucket.Cursor()
		key, value := cursor.First()
		for i, want := range values {
			if !bytes.Equal(key, keyOf(i)) || !bytes.Equal(value, want) || !bytes.Equal(bucket.Get(key), want) {
				return fmt.Errorf("key %d of %d is wrong", i, len(values))
			}
			key, value = cursor.Next()
		}
		if key != nil {
			return fmt.Errorf("there are more than %d keys", len(values))
		}
		return nil
	}))
}

func TestValuesThatAreLargerThanOneWrite(t *testing.T) {
	path := filepath.Join(t.TempDir(), "db")
	var values [][]byte
	for i, size := range []int{10, 3<<20 + 1, 10, 10, 1 << 20, 2 << 20, 5000, 1<<20 - 100} {
		values = append(values, bytes.Repeat([]byte{byte('a' + i)}, size))
	}
	load(t, path, 4096, len(values), func(i int) []byte { return values[i] })
	file, err := bolt.Open(path, 0o600, nil)
	check(t, err)
	expectHolds(t, file, values)
	check(t, file.Close())
}

// With pages of 1 KiB a branch has some 30 children, so these counts end the tree at
// every place in a branch of the first level, and around the birth of a third.
func TestBboltReadsAndChangesWhatWasLoaded(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	path := filepath.Join(t.TempDir(), "db")
	for round := range 200 {
		count, pageSize, largest := round, 1024, 1500
		switch {
		case round >= 190:
			count, pageSize, largest = 500, 4096<<(round%3), 1<<(round-183)
		case round >= 130:
			count = 1650 + 5*(round-130)
		}
		values := make([][]byte, count)
		for i := range values {
			values[i] = bytes.Repeat([]byte{byte(i)}, random.IntN(largest))
		}
		load(t, path, pageSize, count, func(i int) []byte { return values[i] })
		file, err := bolt.Open(path, 0o600, &bolt.Options{NoSync: true, NoGrowSync: true})
		check(t, err)
		expectHolds(t, file, values)
		// Deleting makes bbolt merge pages, which is where it asserts the tree's shape.
		for _, left := range []int{max(count-2, 0), count / 2, 0} {
			check(t, file.Update(func(tx *bolt.Tx) (err error) {
				for i := left; i < len(values) && err == nil; i++ {
					err = tx.Bucket(bucketName).Delete(keyOf(i))
				}
				return err
			}))
			values = values[:min(left, len(values))]
			expectHolds(t, file, values)
		}
		check(t, file.Close())
	}
}

func TestKeysOutOfOrderAreRefused(t *testing.T) {
	loader := boltfile.NewLoader(nil, 4096)
	check(t, loader.Add(keyOf(2), nil))
	if loader.Add(keyOf(2), nil) == nil || loader.Add(keyOf(1), nil) == nil {
		t.Error("a key that does not ascend was taken")
	}
}

// BenchmarkLoading shows what the loader saves over bbolt's own appends.
func BenchmarkLoading(b *testing.B) {
	const count, perCommit = 100_000, 5_000
	value := make([]byte, 1000)
	path := filepath.Join(b.TempDir(), "db")
	b.Run("loader", func(b *testing.B) {
		b.SetBytes(count * int64(len(value)))
		for b.Loop() {
			load(b, path, 4096, count, func(int) []byte { return value })
			check(b, os.Remove(path))
		}
	})
	b.Run("bbolt", func(b *testing.B) {
		b.SetBytes(count * int64(len(value)))
		for b.Loop() {
			file, err := bolt.Open(path, 0o600, &bolt.Options{NoSync: true, NoGrowSync: true, NoFreelistSync: true})
			check(b, err)
			for first := 0; first < count; first += perCommit {
				check(b, file.Update(func(tx *bolt.Tx) error {
					bucket, err := tx.CreateBucketIfNotExists(bucketName)
					for i := first; i < first+perCommit && err == nil; i++ {
						bucket.FillPercent = 1
						err = bucket.Put(keyOf(i), value)
					}
					return err
				}))
			}
			check(b, errors.Join(file.Close(), os.Remove(path)))
		}
	})
}

// fullDisk takes writes up to an offset.
type fullDisk struct{ room int64 }

func (d fullDisk) WriteAt(p []byte, offset int64) (int, error) {
	if offset+int64(len(p)) > d.room {
		return 0, syscall.ENOSPC
	}
	return len(p), nil
}

// Writes run in the background, so the error of one comes with a later call.
func TestAFailedWriteIsReported(t *testing.T) {
	const total = 6 << 20
	for _, valueSize := range []int{1 << 10, 3 << 20} {
		for room := int64(0); room <= total; room += total / 4 {
			loader := boltfile.NewLoader(fullDisk{room}, 4096)
			var err error
			for i := 0; i < total/valueSize && err == nil; i++ {
				err = loader.Add(keyOf(i), make([]byte, valueSize))
			}
			if err == nil {
				err = loader.Finish(string(bucketName))
			}
			if !errors.Is(err, syscall.ENOSPC) {
				t.Errorf("values of %d bytes, and room for %d: got %v", valueSize, room, err)
			}
		}
	}
}
