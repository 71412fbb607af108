package snap_test

import (
	"bytes"
	"fmt"
	"log"
	"os"

	"github.com/etcdrescue/etcdrescue/snap"
)

func ExampleRead() {
	content, err := os.ReadFile("testdata/one-member.snap")
	if err != nil {
		log.Fatal(err)
	}
	s, err := snap.Read(bytes.NewReader(content), int64(len(content)))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("index", s.Index, "of etcd", s.ClusterVersion, "with the member", s.Roster.Members[0].Name)
	// Output: index 4 of etcd 3.5.0 with the member a
}
