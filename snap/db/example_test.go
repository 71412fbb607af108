package db_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/etcdrescue/etcdrescue/snap/db"
)

func ExampleTree_Scan() {
	content, err := os.ReadFile("testdata/one-key.db")
	if err != nil {
		log.Fatal(err)
	}
	file := db.Open(bytes.NewReader(content), int64(len(content)))
	if len(file.Commits) == 0 {
		log.Fatal(file.Damage[0].Detail)
	}
	tree := file.Tree(file.Commits[0])
	check, err := tree.Scan(context.Background(), func(r *db.Record) error {
		fmt.Printf("revision %d: %s=%s\n", r.Main, r.Key, r.Value)
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("index", tree.State.Index, "with", len(file.Damage)+len(tree.Damage)+len(check.Damage), "faults")
	// Output:
	// revision 2: greeting=hello
	// index 5 with 0 faults
}

func ExampleOpenFile() {
	opened, err := db.OpenFile("testdata/one-key.db") // usually member/snap/db, or a backup
	if err != nil {
		log.Fatal(err)
	}
	check, err := opened.Scan(context.Background(), func(r *db.Record) error {
		fmt.Printf("%s=%s\n", r.Key, r.Value)
		return nil
	})
	if err := errors.Join(err, opened.Close()); err != nil {
		log.Fatal(err)
	}
	fmt.Println("the last revision is", check.Last.Main)
	// Output:
	// greeting=hello
	// the last revision is 2
}
