// Command readall reads a whole WAL with etcd's own reader, as etcd-dump-logs does.
package main

import (
	"fmt"
	"log"
	"os"

	"go.etcd.io/etcd/server/v3/storage/wal"
	"go.etcd.io/etcd/server/v3/storage/wal/walpb"
	"go.uber.org/zap"
)

func main() {
	dir := os.Args[1]
	segments, err := os.ReadDir(dir)
	if err != nil {
		log.Fatal(err)
	}
	var sequence, first uint64
	for _, segment := range segments {
		if _, err := fmt.Sscanf(segment.Name(), "%016x-%016x.wal", &sequence, &first); err == nil {
			break
		}
	}
	w, err := wal.OpenForRead(zap.NewNop(), dir, &walpb.Snapshot{Index: &first})
	if err != nil {
		log.Fatal(err)
	}
	// No snapshot lies at the first index, which ReadAll reports after reading everything.
	_, _, entries, err := w.ReadAll()
	if len(entries) == 0 {
		log.Fatal(err)
	}
	fmt.Println(len(entries), "entries")
}
