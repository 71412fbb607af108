package evidence

import (
	"path/filepath"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/etcd/boot"
)

// Boot returns the files that a release of etcd would start from.
func (s *Source) Boot(version cluster.Version) boot.Choice {
	files := boot.Files{Version: version, Applied: s.DB.State().Index}
	if s.Log != nil {
		files.Commit = s.Log.State.Commit
		for _, record := range s.Log.Snapshots {
			files.Recorded = append(files.Recorded, boot.Snapshot{Index: record.Index, Term: record.Term})
		}
	}
	for _, file := range s.Snaps {
		if file.Snapshot != nil {
			files.Readable = append(files.Readable, boot.Snapshot{Index: file.Index, Term: file.Term})
		}
	}
	for _, file := range s.Received {
		files.Received = append(files.Received, filepath.Base(file.Path))
	}
	return boot.Choose(files)
}
