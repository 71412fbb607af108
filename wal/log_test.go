package wal_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/wal"
)

const always = 1 << 60

func expectRuns(t *testing.T, log *wal.Log, want string) {
	t.Helper()
	if got := fmt.Sprint(log.Runs()); got != want {
		t.Errorf("runs %s, want %s; damage %+v", got, want, log.Damage)
	}
	checkEntries(t, log)
}

func expectDamage(t *testing.T, log *wal.Log, kind wal.DamageKind, at wal.Position) {
	t.Helper()
	if len(log.Damage) != 1 || log.Damage[0].Kind != kind || log.Damage[0].Position != at {
		t.Errorf("damage %#v, want %s in %s", log.Damage, kind, at)
	}
}

func TestASoundLogReadsAcrossSegmentsInAnyOrder(t *testing.T) {
	files := newWriter(t, 0xc).puts(2, 1, 50, always).snapshot(2, 40).puts(3, 51, 90, always).files()
	slices.Reverse(files)
	log := read(t, files...)
	expectRuns(t, log, "[{1 50 2} {51 90 3}]")
	if len(files) < 3 || len(log.Damage)+len(log.Overwrites) > 0 || len(log.Snapshots) != 2 ||
		log.Metadata != (wal.Metadata{MemberID: member, ClusterID: 0xc}) || log.State != (wal.State{Term: 3, Vote: member, Commit: 89}) {
		t.Errorf("%d segments read as %+v", len(files), log)
	}
}

func TestALaterEntryVoidsEarlierOnes(t *testing.T) {
	log := read(t, newWriter(t, 1).puts(2, 1, 10, 5).puts(3, 7, 8, 5).files()...)
	expectRuns(t, log, "[{1 6 2} {7 8 3}]")
	if o := log.Overwrites; len(o) != 1 || o[0].Run != (wal.Run{First: 7, Last: 10, Term: 2}) || o[0].Committed || !log.Holds(7, o[0].Position) {
		t.Errorf("overwrites %+v", o)
	}
}

func TestAReceivedSnapshotVoidsWhatWasNotCommitted(t *testing.T) {
	log := read(t, newWriter(t, 1).puts(2, 1, 10, 5).snapshot(3, 59).puts(3, 60, 61, always).files()...)
	expectRuns(t, log, "[{1 5 2} {60 61 3}]")
	log = read(t, newWriter(t, 1).puts(2, 1, 10, 5).snapshot(3, 59).files()...) // a crash before the state was saved
	expectRuns(t, log, "[{1 10 2}]")
}

func TestEveryFlippedBitIsRepairedOrHarmless(t *testing.T) {
	sound := newWriter(t, 1).puts(2, 1, 3, always).snapshot(2, 2).puts(2, 4, 4, always).files()[0]
	want := read(t, sound)
	for bit := range 8 * len(bytes.TrimRight(sound.content, "\x00")) {
		f := sound.clone()
		f.content[bit/8] ^= 1 << (bit % 8)
		log := read(t, f)
		if checkEntries(t, log) != 4 || len(log.Trailing) > 0 || log.State != want.State || log.Metadata != want.Metadata || len(log.Snapshots) != 2 {
			t.Errorf("bit %d of byte %d: runs %v, state %v, metadata %v, damage %+v", bit%8, bit/8, log.Runs(), log.State, log.Metadata, log.Damage)
		}
	}
}

func TestDamageInOneSegment(t *testing.T) {
	sound := newWriter(t, 1).puts(2, 1, 9, always).files()[0]
	for name, c := range map[string]struct {
		entry  uint64
		damage func(frame, rest []byte)
		kind   wal.DamageKind
		runs   string
	}{
		"changed bytes":       {5, func(frame, _ []byte) { copy(frame[60:], "other") }, wal.CRCMismatch, "[{1 4 2} {6 9 2}]"},
		"zeroed record":       {5, func(frame, _ []byte) { clear(frame) }, wal.Zeroed, "[{1 4 2} {6 9 2}]"},
		"zeroed length":       {5, func(frame, _ []byte) { clear(frame[:8]) }, wal.Zeroed, "[{1 9 2}]"},
		"garbage length":      {5, func(frame, _ []byte) { copy(frame, "garbage!") }, wal.BadFrame, "[{1 9 2}]"},
		"garbage header":      {5, func(frame, _ []byte) { copy(frame, "garbage in both lengths") }, wal.BadFrame, "[{1 4 2} {6 9 2}]"},
		"changed type":        {5, func(frame, _ []byte) { frame[9] = byte(wal.StateRecord) }, wal.BadRecord, "[{1 9 2}]"},
		"torn tail":           {9, func(frame, rest []byte) { clear(frame[60:]); clear(rest) }, wal.TornTail, "[{1 8 2}]"},
		"changed last record": {9, func(frame, _ []byte) { copy(frame[60:], "other") }, wal.CRCMismatch, "[{1 8 2}]"},
	} {
		t.Run(name, func(t *testing.T) {
			f := sound.clone()
			start, end := f.frameOf(t, c.entry)
			c.damage(f.content[start:end], f.content[end:])
			log := read(t, f)
			expectRuns(t, log, c.runs)
			expectDamage(t, log, c.kind, wal.Position{Segment: f.name, Offset: int64(start)})
			if hidesEnd := len(log.Trailing) > 0; hidesEnd != (c.entry == 9) {
				t.Errorf("trailing damage %+v", log.Trailing)
			}
		})
	}
}

func TestACutAnywhereLeavesAPrefix(t *testing.T) {
	f := newWriter(t, 1).puts(2, 1, 3, always).files()[0]
	start, end := f.frameOf(t, 3)
	for size := start + 1; size < end-8; size++ {
		log := read(t, file{f.name, f.content[:size]})
		expectRuns(t, log, "[{1 2 2}]")
		expectDamage(t, log, wal.TornTail, wal.Position{Segment: f.name, Offset: int64(start)})
	}
}

func TestDamageBetweenSegments(t *testing.T) {
	files := newWriter(t, 1).puts(2, 1, 70, always).files()
	_, second, _ := wal.ParseName(files[1].name)
	_, third, _ := wal.ParseName(files[2].name)
	hole := fmt.Sprintf("[{1 %d 2} {%d 70 2}]", second-1, third)
	with := func(f ...file) *wal.Log { return read(t, slices.Concat(files[:1], f, files[2:])...) }

	log := with()
	expectRuns(t, log, hole)
	expectDamage(t, log, wal.MissingSegment, wal.Position{Segment: files[2].name})

	log = with(newWriter(t, 2).puts(2, 1, 70, always).files()[1])
	expectRuns(t, log, hole)
	expectDamage(t, log, wal.Foreign, wal.Position{Segment: files[1].name})

	start, _ := files[1].frameOf(t, second)
	log = with(file{files[1].name, files[1].content[:start]})
	expectRuns(t, log, hole)
	expectDamage(t, log, wal.Cut, wal.Position{Segment: files[1].name, Offset: int64(start)})

	headless := files[1].clone()
	clear(headless.content[:start])
	log = with(headless)
	expectRuns(t, log, "[{1 70 2}]")
	expectDamage(t, log, wal.Zeroed, wal.Position{Segment: files[1].name})
}

// The lost entry of the new term had replaced entry 7, which must not be offered.
func TestDamageThatHidesAnOverwriteVoidsWhatWasNotCommitted(t *testing.T) {
	f := newWriter(t, 1).puts(2, 1, 10, 5).puts(3, 7, 9, 5).files()[0]
	start, end := f.frameOf(t, 7)
	clear(f.content[start:end])
	expectRuns(t, read(t, f), "[{1 5 2} {8 9 3}]")
}

func TestAReadErrorCostsOnlyItsBlock(t *testing.T) {
	f := newWriter(t, 1).puts(2, 1, 70, always).files()
	segments := []wal.Segment{f[0].segment(), f[1].segment(), f[2].segment()}
	segments[1].Data = fixtures.BadSector{ReaderAt: segments[1].Data, Offset: 100}
	log, err := wal.Read(t.Context(), segments)
	fixtures.Check(t, err)
	expectDamage(t, log, wal.Unreadable, wal.Position{Segment: f[1].name})
	if n := checkEntries(t, log); len(log.Runs()) != 2 || n < 40 {
		t.Errorf("runs %v", log.Runs())
	}
}

func TestEntriesNoticeASegmentThatChanged(t *testing.T) {
	f := newWriter(t, 1).puts(2, 1, 9, always).files()[0]
	start, end := f.frameOf(t, 5)
	log := read(t, f)
	clear(f.content[start:end])
	if err := log.Entries(t.Context(), 1, 9, wal.AllKinds, func(*wal.Entry) error { return nil }); !errors.Is(err, wal.ErrChanged) {
		t.Errorf("got %v", err)
	}
}

func TestReadStopsWithItsContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := wal.Read(ctx, []wal.Segment{newWriter(t, 1).files()[0].segment()}); !errors.Is(err, context.Canceled) {
		t.Errorf("got %v", err)
	}
}

func TestLengthsPastTheLimitsAllocateNothing(t *testing.T) {
	sound := newWriter(t, 1).puts(2, 1, 9, always).files()[0]
	start, _ := sound.frameOf(t, 5)
	for _, length := range []uint64{wal.MaxRecordSize - 8, wal.MaxRecordSize + 8, 1 << 55} {
		f := sound.clone()
		// Both copies of the length agree, so only the limit and the file's size speak against it.
		frame := append(binary.LittleEndian.AppendUint64(nil, length), 0x08, 2, 0x10, 1, 0x1a)
		copy(f.content[start:], binary.AppendUvarint(frame, length-5-uint64(len(binary.AppendUvarint(nil, length-9)))))
		var log *wal.Log
		if allocated := fixtures.Allocated(func() { log = read(t, f) }); allocated > 1<<20 {
			t.Errorf("a length of %d took %d bytes", length, allocated)
		}
		if at := (wal.Position{Segment: f.name, Offset: int64(start)}); length > wal.MaxRecordSize {
			expectDamage(t, log, wal.BadFrame, at)
			expectRuns(t, log, "[{1 4 2} {6 9 2}]")
		} else {
			expectDamage(t, log, wal.TornTail, at)
		}
	}
}

func BenchmarkFindingTheNextRecordIn64MBOfGarbage(b *testing.B) {
	sound := newWriter(b, 1).puts(2, 1, 9, always).files()[0]
	start, _ := sound.frameOf(b, 5)
	garbage := make([]byte, wal.SegmentSize)
	_, _ = rand.NewChaCha8([32]byte{}).Read(garbage) // never fails
	f := file{sound.name, slices.Concat(sound.content[:start], garbage, sound.content[start:])}
	b.SetBytes(wal.SegmentSize)
	for b.Loop() {
		if last, _ := read(b, f).Last(); last != 9 {
			b.Fatalf("the log ends at %d", last)
		}
	}
}
