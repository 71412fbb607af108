package source

import (
	"archive/tar"
	"errors"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/internal/sys/disk"
)

func TestATarSaysWhoOwnedTheMember(t *testing.T) {
	t.Parallel()
	for _, listsFolders := range []bool{true, false} {
		var packed strings.Builder
		archive := tar.NewWriter(&packed)
		if listsFolders {
			fixtures.Check(t, archive.WriteHeader(&tar.Header{Name: "etcd/member/", Typeflag: tar.TypeDir, Uid: 60, Gid: 61}))
		}
		for _, e := range member(t, "etcd/") {
			header := &tar.Header{Name: e.name, Size: int64(len(e.content))}
			if !listsFolders && strings.HasSuffix(e.name, ".wal") {
				header.Uid, header.Gid = 60, 61
			}
			err := archive.WriteHeader(header)
			_, writeErr := archive.Write([]byte(e.content))
			fixtures.Check(t, errors.Join(err, writeErr))
		}
		fixtures.Check(t, archive.Close())
		found, err := lookInto(t, packed.String())
		if s := only(t, found, err); s.ArchivedOwner != (disk.Owner{UID: 60, GID: 61}) {
			t.Errorf("with folders %t: %+v", listsFolders, s.ArchivedOwner)
		}
	}
}
