package du

import (
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
)

// Leftover is a file that etcd will never read again.
type Leftover struct {
	// Path is not yet escaped. For an archive it is the path inside.
	Path  string `json:"file"`
	Bytes int64  `json:"bytes"`
}

// transferTime is how long a running member may still be writing a temporary file.
const transferTime = time.Hour

// Leftovers lists what broken-off transfers, defragmentations and snapshots have
// left in a data dir. Each can be as large as the db. A file that cannot be
// listed counts as absent, since no answer depends on it.
func Leftovers(s *evidence.Source) (found []Leftover) {
	if s.SnapDir == "" || s.File != "" {
		return nil
	}
	entries, _ := os.ReadDir(s.SnapDir)
	applied := s.DB.State().Index
	for _, entry := range entries {
		info, err := entry.Info()
		if err != nil || !info.Mode().IsRegular() || !IsLeftover(entry.Name(), applied) {
			continue
		}
		if s.Live && time.Since(info.ModTime()) < transferTime {
			continue
		}
		path := filepath.Join(s.SnapDir, entry.Name())
		if s.Unpacked {
			path = s.Rel(path)
		}
		found = append(found, Leftover{path, info.Size()})
	}
	return found
}

// transferName is what os.CreateTemp makes of "tmp". A name such as tmp-db is somebody's copy.
var transferName = regexp.MustCompile(`^tmp\d+$`)

// IsLeftover judges a file of member/snap by its name. applied is the consistent
// index of the db beside it: etcd starts from a .snap.db only if that is newer.
func IsLeftover(name string, applied uint64) bool {
	hex, isReceived := strings.CutSuffix(name, ".snap.db")
	if isReceived {
		index, err := strconv.ParseUint(hex, 16, 64)
		return err == nil && index <= applied
	}
	isTransfer := transferName.MatchString(name)
	isDefrag := strings.HasPrefix(name, "db.tmp") // etcd deletes all of these itself
	return isTransfer || isDefrag || strings.HasSuffix(name, ".snap.broken")
}
