package source

import (
	"cmp"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/sys/disk"
)

// A file that is deleted under a running etcd lives on until etcd closes it, and
// Linux offers it as /proc/PID/fd/N. On other systems nothing is found here.

// holder is a process that has deleted files of a member open.
type holder struct {
	pid int
	// member is the path of the member folder as the process knows it. In a
	// container, that is not the path that the user knows.
	member  string
	deleted []descriptor
}

// descriptor is an open file of another process.
type descriptor struct {
	link string // in /proc
	path string // the name that it has or had
	info fs.FileInfo
}

func (d descriptor) isDB() bool { return strings.HasSuffix(d.path, "/snap/db") }

func isDeleted(info fs.FileInfo) bool {
	stat, known := info.Sys().(*syscall.Stat_t)
	return known && stat.Nlink == 0
}

// findHolders looks only at the processes that hold an exclusive flock, as etcd
// does on its db. A node may have a million descriptors in all.
func findHolders() (holders []holder) {
	for _, pid := range lockingProcesses() {
		if len(holderOf(pid).deleted) == 0 {
			continue
		}
		// etcd itself holds a deleted file for a moment, when it purges a segment or
		// installs a snapshot.
		const moment = 100 * time.Millisecond
		time.Sleep(moment)
		if h := holderOf(pid); len(h.deleted) > 0 {
			holders = append(holders, h)
		}
	}
	return holders
}

func lockingProcesses() (pids []int) {
	locks, _ := os.ReadFile("/proc/locks") // without it, there is nothing to find
	for line := range strings.Lines(string(locks)) {
		// 1: FLOCK ADVISORY WRITE 4242 fd:01:131 0 EOF
		fields := strings.Fields(line)
		if len(fields) < 5 || fields[1] != "FLOCK" || fields[3] != "WRITE" {
			continue
		}
		pid, err := strconv.Atoi(fields[4])
		if err == nil && !slices.Contains(pids, pid) {
			pids = append(pids, pid)
		}
	}
	return pids
}

// holderOf finds no deleted files in a process that is not an etcd.
func holderOf(pid int) holder {
	h := holder{pid: pid}
	open := descriptorsOf(pid)
	dbAt := slices.IndexFunc(open, descriptor.isDB)
	if dbAt < 0 {
		return h
	}
	h.member = filepath.Dir(filepath.Dir(open[dbAt].path))
	// A test of some other program may run several members in one process.
	if slices.ContainsFunc(open, func(d descriptor) bool { return d.isDB() && d.path != open[dbAt].path }) {
		return h
	}
	for _, d := range open {
		hasSuccessor := slices.ContainsFunc(open, func(other descriptor) bool { return other.path == d.path && !isDeleted(other.info) })
		if isDeleted(d.info) && !hasSuccessor {
			h.deleted = append(h.deleted, d)
		}
	}
	return h
}

// descriptorsOf returns a process's open db and WAL files. Only its own user and
// root can see them.
func descriptorsOf(pid int) (open []descriptor) {
	dir := fmt.Sprintf("/proc/%d/fd", pid)
	entries, _ := os.ReadDir(dir)
	for _, entry := range entries {
		d := descriptor{link: filepath.Join(dir, entry.Name())}
		target, _ := os.Readlink(d.link) // it may have been closed
		d.path = strings.TrimSuffix(target, " (deleted)")
		if !d.isDB() && !isLogSegment(filepath.Base(d.path)) {
			continue
		}
		var err error
		d.info, err = os.Stat(d.link)
		if err == nil && d.info.Mode().IsRegular() {
			open = append(open, d)
		}
	}
	return open
}

// memberNear returns the holder's member folder as it is named here, if that lies
// in or above a resolved path. Neither needs to exist any more.
func (h holder) memberNear(path string) (member string, found bool) {
	member, found = h.translate(disk.NearestExisting(path))
	return member, found && (disk.Within(path, member) || disk.Within(member, path))
}

// translate finds a folder of ours among those that hold the process's db. That
// ties its paths to ours, through any mount.
func (h holder) translate(ours string) (member string, found bool) {
	root := fmt.Sprintf("/proc/%d/root", h.pid)
	for theirs := filepath.Join(h.member, "snap"); ; theirs = filepath.Dir(theirs) {
		if isSame(root+theirs, ours) {
			rest, err := filepath.Rel(theirs, h.member)
			return filepath.Join(ours, rest), err == nil
		}
		// The folder that a container has mounted was itself deleted, so nothing
		// ties it to ours but its name. kubeadm mounts it under the same one.
		info, err := os.Stat(root + theirs)
		if err == nil && isDeleted(info) {
			return h.member, true
		}
		if theirs == filepath.Dir(theirs) {
			return "", false
		}
	}
}

// findDeleted returns the members in or above path that a running etcd has lost
// files of, even if nothing of them is left on disk.
func findDeleted(path string, holders []holder) (members []Source) {
	for _, h := range holders {
		member, found := h.memberNear(path)
		if !found {
			continue
		}
		s := memberAt(filepath.Dir(member), member)
		s.Root = path
		if !disk.Within(path, s.Dir) {
			s.Root = s.Dir
		}
		members = append(members, s)
	}
	return members
}

// noteDeleted records which of a data dir's files only a running etcd still has.
func (s *Source) noteDeleted(holders []holder) {
	if s.Member == "" || s.Unpacked {
		return
	}
	for _, h := range holders {
		if _, found := h.memberNear(s.Member); !found {
			continue
		}
		s.PID, s.descriptors = h.pid, map[string]descriptor{}
		for _, d := range h.deleted {
			dir := s.WALDir
			if d.isDB() {
				dir = s.SnapDir
			}
			s.descriptors[filepath.Join(dir, filepath.Base(d.path))] = d
		}
		s.Deleted = slices.Sorted(maps.Keys(s.descriptors))
	}
}

// OpenDeleted opens one of the Deleted files. It fails with fs.ErrNotExist if etcd
// has closed it since it was found.
func (s Source) OpenDeleted(path string) (*os.File, error) {
	d := s.descriptors[path]
	// etcd may have given the number to a socket or to another file.
	if info, err := os.Stat(d.link); err != nil || !os.SameFile(info, d.info) {
		return nil, cmp.Or(err, fs.ErrNotExist)
	}
	return os.Open(d.link)
}
