package db_test

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

func TestFindAgreesWithAScanInAnyOrder(t *testing.T) {
	const last, pageSize = 3000, 512
	path := write(t, pageSize, last, small)
	content := fixtures.Read(t, path)
	clear(content[leafOf(t, scanFile(t, path), 1500):][:pageSize])
	r := scan(t, bytes.NewReader(content), int64(len(content)))
	if len(r.gaps) != 1 {
		t.Fatalf("the gaps are %v", r.gaps)
	}
	kept := map[int]db.Record{}
	for _, main := range rand.New(rand.NewPCG(1, 2)).Perm(last + 10) {
		record, found := r.tree.Find(db.Revision{Main: int64(main)})
		if found != slices.Contains(r.revisions, int64(main)) {
			t.Fatalf("revision %d: found is %t", main, found)
		}
		if found {
			kept[main] = record
		}
	}
	for main, record := range kept {
		if string(record.Key) != fmt.Sprint("key ", main) {
			t.Fatalf("after later calls, revision %d has the key %q", main, record.Key)
		}
	}
}

func TestFindInOrderReadsEachPageOnce(t *testing.T) {
	const last, pageSize = 3000, 4096
	content := fixtures.Read(t, write(t, pageSize, last, small))
	data := &faulty{ReaderAt: bytes.NewReader(content)}
	file := db.Open(data, int64(len(content)))
	tree := file.Tree(file.Commits[0])
	data.readsLeft.Store(0)
	for main := int64(2); main <= last; main++ {
		if _, found := tree.Find(db.Revision{Main: main}); !found {
			t.Fatalf("revision %d is not found", main)
		}
	}
	if reads := -data.readsLeft.Load(); reads > int64(tree.Commit.Pages) {
		t.Errorf("%d reads for %d pages", reads, tree.Commit.Pages)
	}
}
