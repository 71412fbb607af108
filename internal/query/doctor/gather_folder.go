package doctor

import (
	"io/fs"
	"os"
	"os/user"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/query/du"
)

// lookAround lists the data dir. What cannot be listed counts as absent: the files
// that matter have been opened by now, or have had their own error.
func lookAround(s *evidence.Source, f *facts) (folder folderFacts) {
	if !f.isDataDir() {
		return folder
	}
	if f.install.IsRancher() && f.Dir != "" {
		_, err := os.Stat(filepath.Join(f.Dir, source.TombstoneFile))
		folder.hasTombstone = err == nil
		name, _ := os.ReadFile(filepath.Join(f.Dir, source.NameFile))
		folder.storedName = strings.TrimSpace(string(name))
	}
	walFiles := list(f.WALDir)
	for _, file := range walFiles {
		if strings.HasSuffix(file.Name(), ".wal.broken") {
			folder.repairedCopies = append(folder.repairedCopies, file.path)
		}
	}
	folder.leftovers = du.Leftovers(s)
	if f.Unpacked { // owners and disks are those of the scratch folder
		return folder
	}
	if f.isEmptied() || f.isNewborn() {
		folder.disk = DiskOf(f.Root)
	}
	folders := statAll(f.Dir, f.Member, f.WALDir, f.SnapDir)
	if len(folders) > 0 {
		folder.owner = accountOf(folders[0])
		folder.blocked = blockedFor(folder.owner, slices.Concat(folders, walFiles, list(f.SnapDir)))
	}
	return folder
}

// listed is a file or folder, with links followed.
type listed struct {
	fs.FileInfo
	path     string
	uid, gid uint32
}

func list(dir string) []listed {
	entries, _ := os.ReadDir(dir)
	var paths []string
	for _, entry := range entries {
		paths = append(paths, filepath.Join(dir, entry.Name()))
	}
	return statAll(paths...)
}

func statAll(paths ...string) (found []listed) {
	for _, path := range slices.Compact(paths) {
		info, err := os.Stat(path)
		if err != nil {
			continue
		}
		if stat, ok := info.Sys().(*syscall.Stat_t); ok {
			found = append(found, listed{info, path, stat.Uid, stat.Gid})
		}
	}
	return found
}

// account is the user that etcd is taken to run as: the owner of the data dir.
type account struct {
	uid, gid uint32
	// otherGroups are empty for a user that exists only in a container.
	otherGroups []string
}

func accountOf(dir listed) account {
	owner := account{uid: dir.uid, gid: dir.gid}
	known, err := user.LookupId(strconv.FormatUint(uint64(dir.uid), 10))
	if err == nil {
		owner.otherGroups, _ = known.GroupIds()
	}
	return owner
}

// The permission bits of one class of user.
const (
	mayRead   fs.FileMode = 4
	mayWrite  fs.FileMode = 2
	maySearch fs.FileMode = 1
)

// rightsTo returns what the mode of a file grants this user.
func (a account) rightsTo(file listed) fs.FileMode {
	mode := file.Mode().Perm()
	switch {
	case a.uid == 0:
		return mayRead | mayWrite | maySearch
	case file.uid == a.uid:
		return mode >> 6
	case file.gid == a.gid, slices.Contains(a.otherGroups, strconv.FormatUint(uint64(file.gid), 10)):
		return mode >> 3 & 7
	}
	return mode & 7
}

// rightsNeeded returns what etcd must be able to do with a file.
func rightsNeeded(file listed) fs.FileMode {
	name := file.Name()
	switch {
	case file.IsDir():
		return mayRead | mayWrite | maySearch
	case name == "db", name == "0.tmp", name == "1.tmp", strings.HasSuffix(name, ".wal"), strings.HasSuffix(name, ".snap.db"):
		return mayRead | mayWrite
	case strings.HasSuffix(name, ".snap"):
		return mayRead
	}
	return 0
}

func blockedFor(owner account, files []listed) (blocked []blockedFile) {
	for _, file := range files {
		if file.Name() == "lost+found" { // of a volume that is mounted here
			continue
		}
		missing := rightsNeeded(file) &^ owner.rightsTo(file)
		if missing != 0 {
			blocked = append(blocked, blockedFile{path: file.path, uid: file.uid, readable: missing == mayWrite})
		}
	}
	return blocked
}
