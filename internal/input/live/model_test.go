package live

import (
	"bytes"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"testing"

	bolt "go.etcd.io/bbolt"

	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// model writes to a real bbolt file as etcd does, one commit at a time, so that a
// test can put commits between any two reads of a capture.
type model struct {
	t      *testing.T
	path   string
	file   *bolt.DB
	random *rand.Rand

	index     uint64
	revision  int64
	scheduled int64
	// digests hold the content of each commit, by its index.
	digests map[uint64]string
}

func newModel(t *testing.T) *model {
	m := &model{t: t, path: filepath.Join(t.TempDir(), "db"), random: rand.New(rand.NewPCG(1, 2)), digests: map[uint64]string{}}
	m.file = openBolt(t, m.path)
	return m
}

func openBolt(t *testing.T, path string) *bolt.DB {
	file, err := bolt.Open(path, 0o600, &bolt.Options{NoSync: true, NoFreelistSync: true, NoGrowSync: true, PageSize: 1024})
	fixtures.Check(t, err)
	t.Cleanup(func() { fixtures.Check(t, file.Close()) })
	return file
}

func (m *model) commit(change func(put func(bucket string, key, value []byte), keys *bolt.Bucket)) {
	m.index++
	fixtures.Check(m.t, m.file.Update(func(tx *bolt.Tx) error {
		keys, err := tx.CreateBucketIfNotExists([]byte(db.KeyBucket))
		put := func(bucket string, key, value []byte) {
			b, createErr := tx.CreateBucketIfNotExists([]byte(bucket))
			err = errors.Join(err, createErr, b.Put(key, value))
		}
		put(db.MetaBucket, []byte(db.IndexKey), binary.BigEndian.AppendUint64(nil, m.index))
		change(put, keys)
		m.digests[m.index] = digestOf(tx)
		return err
	}))
}

// write commits so many records, some with overflow pages, and changes so many leases.
func (m *model) write(records, leases int) {
	m.commit(func(put func(string, []byte, []byte), _ *bolt.Bucket) {
		for range records {
			m.revision++
			put(db.KeyBucket, db.Revision{Main: m.revision}.Append(nil), bytes.Repeat(fmt.Append(nil, m.revision), 1+m.random.IntN(500)))
		}
		for range leases {
			put(db.LeaseBucket, fmt.Append(nil, m.random.IntN(20_000)), fmt.Appendf(nil, "%050d", m.index))
		}
	})
}

func (m *model) mark(key string) {
	if key == db.ScheduledKey {
		m.scheduled = m.revision
	}
	m.commit(func(put func(string, []byte, []byte), _ *bolt.Bucket) {
		put(db.MetaBucket, []byte(key), db.Revision{Main: m.scheduled}.Append(nil))
	})
}

// compact deletes one record in three, and then writes over the freed pages.
func (m *model) compact() {
	m.commit(func(_ func(string, []byte, []byte), keys *bolt.Bucket) {
		for main := int64(1 + m.random.IntN(3)); main < m.revision; main += 3 {
			fixtures.Check(m.t, keys.Delete(db.Revision{Main: main}.Append(nil)))
		}
	})
	m.write(200, 1)
}

func (m *model) defragment() {
	rebuilt := openBolt(m.t, m.path+".tmp")
	fixtures.Check(m.t, bolt.Compact(rebuilt, m.file, 0))
	fixtures.Check(m.t, os.Rename(m.path+".tmp", m.path))
	m.file = rebuilt
}

func digestOf(tx *bolt.Tx) string {
	sum := sha256.New()
	_ = tx.ForEach(func(name []byte, b *bolt.Bucket) error { // nothing here fails
		sum.Write(name)
		return b.ForEach(func(key, value []byte) error {
			sum.Write(key)
			sum.Write(value)
			return nil
		})
	})
	return string(sum.Sum(nil))
}

// expectCommit has bbolt check that a copy is exactly one commit, and returns its index.
func (m *model) expectCommit(copied io.ReaderAt, size int64) (index uint64) {
	m.t.Helper()
	content, err := io.ReadAll(io.NewSectionReader(copied, 0, size))
	path := filepath.Join(m.t.TempDir(), "copy")
	fixtures.Check(m.t, errors.Join(err, os.WriteFile(path, content, 0o600)))
	fixtures.Check(m.t, openBolt(m.t, path).View(func(tx *bolt.Tx) (err error) {
		index = binary.BigEndian.Uint64(tx.Bucket([]byte(db.MetaBucket)).Get([]byte(db.IndexKey)))
		if digestOf(tx) != m.digests[index] {
			return fmt.Errorf("the copy is not commit %d", index)
		}
		for fault := range tx.Check() {
			err = errors.Join(err, fault)
		}
		return err
	}))
	return index
}
