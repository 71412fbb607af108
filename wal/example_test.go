package wal_test

import (
	"bytes"
	"context"
	"fmt"
	"log"
	"os"

	"github.com/etcdrescue/etcdrescue/wal"
)

func ExampleRead() {
	const name = "0000000000000000-0000000000000000.wal"
	content, err := os.ReadFile("testdata/" + name)
	if err != nil {
		log.Fatal(err)
	}
	content[bytes.Index(content, []byte("hello"))] ^= 1 // a bit rots

	ctx := context.Background()
	raftLog, err := wal.Read(ctx, []wal.Segment{{Name: name, Data: bytes.NewReader(content), Size: int64(len(content))}})
	if err != nil {
		log.Fatal(err)
	}
	for _, d := range raftLog.Damage {
		fmt.Println(d.Kind, "after entry", d.After, "repaired:", d.Repaired)
	}
	last, _ := raftLog.Last()
	err = raftLog.Entries(ctx, 1, last, wal.Kinds(wal.Put), func(e *wal.Entry) error {
		request, err := e.Request()
		if err == nil {
			fmt.Printf("entry %d: %s=%s\n", e.Index, request.V3.Put.Key, request.V3.Put.Value)
		}
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// crc-mismatch after entry 4 repaired: true
	// entry 5: greeting=hello
}

func ExampleOpenDir() {
	ctx := context.Background()
	dir, err := wal.OpenDir(ctx, "testdata") // usually member/wal
	if err != nil {
		log.Fatal(err)
	}
	last, term := dir.Last()
	fmt.Println("the log ends at entry", last, "of term", term, "with", len(dir.Damage), "faults")
	if err := dir.Close(); err != nil {
		log.Fatal(err)
	}
	// Output:
	// the log ends at entry 5 of term 2 with 0 faults
}
