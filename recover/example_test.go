package recover_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	etcdrecover "github.com/etcdrescue/etcdrescue/recover"
)

// This looks at a plan before applying it. The source is a member of a pair that
// was killed right after a write.
func Example() {
	if err := previewAndApply(context.Background(), "../fixtures/testdata/lost-quorum-3.4.13.tar.gz"); err != nil {
		log.Fatal(err)
	}
	// Output:
	// etcd 3.4 will serve revision 10 as a, without b
	// kept, though past the commit index: put /last-write (33 B)
}

func previewAndApply(ctx context.Context, source string) (err error) {
	evidence, err := etcdrecover.Collect(ctx, []string{source}, etcdrecover.Config{})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, evidence.Close()) }()
	plan, err := evidence.Plan(ctx, etcdrecover.Options{})
	if err != nil {
		return err
	}
	fmt.Printf("etcd %s will serve revision %d as %s, without %s\n", plan.Version, plan.Revision, plan.Member.Name, plan.Removed[0].Name)
	for _, entry := range plan.Tail.Uncommitted {
		fmt.Println("kept, though past the commit index:", entry.Request)
	}

	out, err := os.MkdirTemp("", "recovered-")
	if err != nil {
		return err
	}
	_, err = plan.Apply(ctx, out)
	return errors.Join(err, os.RemoveAll(out))
}
