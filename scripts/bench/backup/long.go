package main

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"time"

	bolt "go.etcd.io/bbolt"
	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"
	clientv3 "go.etcd.io/etcd/client/v3"
	"google.golang.org/protobuf/proto"

	"github.com/etcdrescue/etcdrescue/internal/format/repo"
	"github.com/etcdrescue/etcdrescue/internal/input/repository"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// Nobody can wait a week for a repository. So the first base is that of a real etcd, and the
// rest is written here: a chunk a second, of Kubernetes' transactions and compactions.

const longValueSize, compactionSeconds = 500, 300

// story is a repository that grows.
type story struct {
	settings
	folder              string
	owner               repo.Owner
	writer              repo.Writer
	random              *rand.Rand
	index               uint64
	term                uint64
	revision, toCompact int64
	now                 repo.Time
	// keys has the newest record of each, or nil.
	keys []*mvccpb.KeyValue
}

func newStory(ctx context.Context, s settings, name string, keys int) (*story, error) {
	y := &story{settings: s, folder: s.path(name), random: rand.New(rand.NewPCG(1, 1)), keys: make([]*mvccpb.KeyValue, keys)}
	_, err := s.withServer(ctx, func(etcd server) error {
		status, err := etcd.Status(ctx, etcd.Endpoints()[0])
		if err == nil {
			y.term = status.RaftTerm
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if said, err := s.tool(ctx, "backup", s.path("etcd"), "--repo", y.folder).CombinedOutput(); err != nil {
		return nil, fmt.Errorf("%w: %s", err, said)
	}
	histories, err := repository.List(os.DirFS(y.folder))
	if err != nil {
		return nil, err
	}
	base := histories[0].Bases()[0]
	y.toCompact = base.Revision
	y.owner, y.index, y.revision, y.now = base.Owner, base.Index, base.Revision, base.Taken
	return y, nil
}

func (y *story) store(name string, fill func(io.Writer) error) error {
	var object bytes.Buffer
	path := filepath.Join(y.folder, name)
	if err := errors.Join(y.writer.Write(&object, name, fill), os.MkdirAll(filepath.Dir(path), 0o700)); err != nil {
		return err
	}
	return os.WriteFile(path, object.Bytes(), 0o600)
}

// write returns an entry that updates a key if nobody else has.
func (y *story) write() (repo.Entry, error) {
	n := y.random.IntN(len(y.keys))
	old := y.keys[n]
	y.index++
	y.revision++
	kv := &mvccpb.KeyValue{Key: []byte(keyOf(n)), Value: valueOf(y.random, longValueSize), CreateRevision: y.revision, ModRevision: y.revision, Version: old.GetVersion() + 1}
	if y.keys[n] = kv; old != nil {
		kv.CreateRevision = old.CreateRevision
	}
	data, err := proto.Marshal(&pb.InternalRaftRequest{Header: &pb.RequestHeader{ID: y.index}, Txn: &pb.TxnRequest{
		Compare: []*pb.Compare{{Key: kv.Key, Target: pb.Compare_MOD, TargetUnion: &pb.Compare_ModRevision{ModRevision: old.GetModRevision()}}},
		Success: []*pb.RequestOp{{Request: &pb.RequestOp_RequestPut{RequestPut: &pb.PutRequest{Key: kv.Key, Value: kv.Value}}}},
	}})
	return repo.Entry{Index: y.index, Term: y.term, After: y.now - 100, By: y.now, Data: data}, err
}

// compact returns an entry that does as Kubernetes does: it compacts to the revision of its last turn.
func (y *story) compact() (repo.Entry, error) {
	y.index++
	data, err := proto.Marshal(&pb.InternalRaftRequest{Header: &pb.RequestHeader{ID: y.index}, Compaction: &pb.CompactionRequest{Revision: y.toCompact}})
	y.toCompact = y.revision
	return repo.Entry{Index: y.index, Term: y.term, After: y.now - 100, By: y.now, Data: data}, err
}

func (y *story) addSeconds(seconds, perSecond int) error {
	var entries []repo.Entry
	for n := 1; n <= seconds*perSecond; n++ {
		if len(entries) == 0 {
			y.now += 1000
		}
		next := y.write
		if n%(compactionSeconds*perSecond) == 0 {
			next = y.compact
		}
		e, err := next()
		if err != nil {
			return err
		}
		if entries = append(entries, e); n%perSecond != 0 && repo.FolderOf(e.Index+1) == repo.FolderOf(e.Index) {
			continue
		}
		chunk := repo.Chunk{Owner: y.owner, Kind: repo.Continues, First: entries[0].Index, Last: e.Index, Mark: repo.Mark{Term: e.Term, Request: e.Index}, After: e.After, By: e.By}
		if err := y.store(chunk.Path(), func(to io.Writer) error { return repo.WriteEntries(to, entries) }); err != nil {
			return err
		}
		entries = entries[:0]
	}
	return nil
}

// addBase stores the present state, compacted. It edits the db of the real etcd.
func (y *story) addBase() error {
	file, err := bolt.Open(filepath.Join(y.path("etcd"), "member", "snap", "db"), 0o600, &bolt.Options{NoSync: true})
	if err != nil {
		return err
	}
	y.toCompact = y.revision + 1
	base := repo.Base{Owner: y.owner, Index: y.index, Revision: y.revision, Taken: y.now}
	err = errors.Join(file.Update(y.putState), file.View(func(tx *bolt.Tx) error {
		return y.store(base.Path(), func(to io.Writer) error {
			sum := sha256.New()
			_, err := tx.WriteTo(io.MultiWriter(to, sum))
			_, sumErr := to.Write(sum.Sum(nil))
			return errors.Join(err, sumErr)
		})
	}))
	return errors.Join(err, file.Close())
}

func (y *story) putState(tx *bolt.Tx) error {
	if err := tx.DeleteBucket([]byte(db.KeyBucket)); err != nil {
		return err
	}
	records, err := tx.CreateBucket([]byte(db.KeyBucket))
	for _, kv := range y.keys {
		if kv != nil && err == nil {
			value, marshalErr := proto.Marshal(kv)
			err = errors.Join(marshalErr, records.Put(db.Revision{Main: kv.ModRevision}.Append(nil), value))
		}
	}
	meta, compacted := tx.Bucket([]byte(db.MetaBucket)), db.Revision{Main: y.revision}.Append(nil)
	return errors.Join(err, meta.Put([]byte(db.IndexKey), binary.BigEndian.AppendUint64(nil, y.index)),
		meta.Put([]byte(db.ScheduledKey), compacted), meta.Put([]byte(db.FinishedKey), compacted))
}

// recover returns the median time and the peak memory. It fails unless the result has every write.
func (y *story) recover(ctx context.Context) (median time.Duration, peakMiB int64, err error) {
	var times []time.Duration
	for range y.rounds {
		process, start := y.tool(ctx, "recover", y.folder, "--out", y.path("out"), "-w", "json"), time.Now()
		process.Stderr = os.Stderr
		output, err := process.Output()
		times, peakMiB = append(times, time.Since(start)), max(peakMiB, peakMiBOf(process))
		var record struct{ Plan struct{ Revision int64 } }
		if err := errors.Join(err, json.Unmarshal(output, &record), os.RemoveAll(y.path("out"))); err != nil {
			return 0, 0, err
		}
		if record.Plan.Revision != y.revision {
			return 0, 0, fmt.Errorf("recovered revision %d, want %d", record.Plan.Revision, y.revision)
		}
	}
	return percentile(times, 50), peakMiB, nil
}

func millionEntries(ctx context.Context, s settings) ([]figure, error) {
	const entries, keys, sample = 1_000_000, 100_000, 5000
	y, err := newStory(ctx, s, "repo", keys)
	if err != nil {
		return nil, err
	}
	if err := y.addSeconds(entries/writesPerSecond, writesPerSecond); err != nil {
		return nil, err
	}
	y.keys = nil
	ours, peak, err := y.recover(ctx)
	if err != nil {
		return nil, err
	}
	var theirs time.Duration
	_, err = s.withServer(ctx, func(etcd server) (err error) {
		start := time.Now()
		for n := 0; n < sample && err == nil; n++ {
			_, err = etcd.Txn(ctx).Then(clientv3.OpPut(keyOf(y.random.IntN(keys)), string(valueOf(y.random, longValueSize)))).Commit()
		}
		theirs = time.Since(start) * (entries / sample)
		return err
	})
	ratio := theirs.Seconds() / ours.Seconds()
	return []figure{
		{fmt.Sprintf("One transaction a revision into etcd, from a sample of %d", sample), fmt.Sprintf("%.0f s", theirs.Seconds()), "", true},
		{"`recover --out`", fmt.Sprintf("%.1f s, %.0fx faster", ours.Seconds(), ratio), "10x", ratio >= 10},
		memoryFigure(peak, 256),
	}, err
}

// weekOfChunks has a base each hour. A small db gets one about as often.
func weekOfChunks(ctx context.Context, s settings) ([]figure, error) {
	const hours, keys, perSecond, mostRatio = 7 * 24, 1000, 2, 1.5
	y, err := newStory(ctx, s, "repo", keys)
	if err != nil {
		return nil, err
	}
	var took []time.Duration
	for hour := range hours {
		if err := errors.Join(y.addBase(), y.addSeconds(3600, perSecond)); err != nil {
			return nil, err
		}
		if hour == 0 || hour == hours-1 {
			median, _, err := y.recover(ctx)
			if err != nil {
				return nil, err
			}
			took = append(took, median)
		}
	}
	ratio := took[1].Seconds() / took[0].Seconds()
	return []figure{
		{"`recover --out` from an hour: 3,600 chunks", fmt.Sprintf("%.2f s", took[0].Seconds()), "", true},
		{"The same from a week: 604,800 chunks", fmt.Sprintf("%.2f s, %.2fx", took[1].Seconds(), ratio), fmt.Sprint(mostRatio, "x"), ratio <= mostRatio},
	}, nil
}
