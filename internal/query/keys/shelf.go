package keys

import (
	"bytes"
	"context"

	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/request"
	"github.com/etcdrescue/etcdrescue/snap/db"
	"github.com/etcdrescue/etcdrescue/wal"
)

// Place says where a value lies: in a record, or else in the nth operation of
// a log entry. The zero Place holds no value.
type Place struct {
	Record store.Ref
	entry  uint64
	nth    int
}

// shelf holds records by reference, so that an answer may be larger than memory.
type shelf struct {
	timeline *session.View
	spool    *store.Spool
	reader   store.RefReader
}

// keep needs the timeline only for a record that lies in no db's tree.
func (s *shelf) keep(r *db.Record) store.Ref {
	if r.Stored.Offset >= 0 {
		return store.RefTo(r, nil)
	}
	if s.spool == nil {
		s.spool = store.NewSpool(s.timeline.Scratch())
	}
	s.spool.Refs = s.spool.Refs[:0]
	s.spool.Add(r.Revision, false, &mvccpb.KeyValue{
		Key: r.Key, Value: r.Value, CreateRevision: r.CreateRevision, ModRevision: r.Main, Version: r.Version, Lease: r.Lease,
	})
	return s.spool.Refs[0]
}

// seal reports whether all that was kept can be read.
func (s *shelf) seal() error {
	if s.spool == nil {
		return nil
	}
	return s.spool.Err()
}

// record returns one that is valid until the next call.
func (s *shelf) record(ref store.Ref) (r *db.Record, err error) {
	if ref.File != nil {
		return s.reader.Read(ref)
	}
	// A mended base can hold records of another db. The checksum tells which.
	err = store.ErrChanged
	for i := -1; err != nil && i < len(s.timeline.Bases); i++ {
		base := s.timeline.Base
		if i >= 0 {
			base = s.timeline.Bases[i]
		}
		if base.File != nil {
			ref.File = base.File.File
			r, err = s.reader.Read(ref)
		}
	}
	return r, err
}

// Value reads a value, which is valid until the next call.
func (s *shelf) Value(ctx context.Context, at Place) (value []byte, err error) {
	if at.Record.Size > 0 {
		r, err := s.record(at.Record)
		if err != nil {
			return nil, err
		}
		return r.Value, nil
	}
	if at.entry == 0 {
		return nil, nil
	}
	err = s.timeline.Log.Between(at.entry-1, at.entry)(ctx, wal.AllKinds, func(e *wal.Entry) error {
		nth := 0
		request.Ops(e, func(op request.Op) {
			if nth++; nth == at.nth {
				value = bytes.Clone(op.Value)
			}
		})
		return nil
	})
	return value, err
}
