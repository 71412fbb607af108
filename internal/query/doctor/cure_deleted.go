package doctor

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"

	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/disk"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// EmptyPlace reports whether the error from opening the named sources may mean that
// a data dir was deleted. It also returns where that was, or "" if that is not known.
func EmptyPlace(err error, named, usualPlaces []string) (string, bool) {
	exists := func(path string) bool {
		_, err := os.Stat(path)
		return err == nil
	}
	switch {
	case errors.Is(err, source.ErrNoUsualPlace):
		if i := slices.IndexFunc(usualPlaces, exists); i >= 0 {
			return usualPlaces[i], true
		}
		return "", true
	case errors.Is(err, source.ErrNoData) && len(named) == 1:
		return named[0], true
	case errors.Is(err, source.ErrNoData):
		return "", true
	case errors.Is(err, fs.ErrNotExist): // anywhere else, that is more likely a typing error
		for _, path := range named {
			isUsual := slices.ContainsFunc(usualPlaces, func(place string) bool { return disk.Within(place, filepath.Clean(path)) })
			if isUsual && !exists(path) {
				return path, true
			}
		}
	}
	return "", false
}

// Disk is the file system that holds a folder. Both fields are empty if no block
// device does.
type Disk struct{ Device, MountPoint string }

// DiskOf finds the file system of a folder, which need not exist.
func DiskOf(dir string) (found Disk) {
	resolved, err := disk.Resolve(dir)
	if err != nil || dir == "" {
		return found
	}
	mounts, _ := mountinfo.GetMounts(nil) // without a table, the user names the device
	for _, m := range mounts {
		// A later mount hides an earlier one at the same place.
		if disk.Within(m.Mountpoint, resolved) && len(m.Mountpoint) >= len(found.MountPoint) {
			found = Disk{m.Source, m.Mountpoint}
		}
	}
	if !strings.HasPrefix(found.Device, "/dev/") {
		return Disk{}
	}
	return found
}

// FirstMinute is what to do about a data dir that was deleted from a disk. Its
// blocks stay there until they are written again or discarded.
func FirstMinute(on Disk) Cure {
	stopWriting := Step{Text: "Stop all that writes to that disk: a new etcd, the kubelet, containers and logs. If you can, take a snapshot of the disk, or attach it to another machine."}
	if on.MountPoint != "" && on.MountPoint != "/" {
		stopWriting.Commands = []string{text.Command("mount", "-o", "remount,ro", on.MountPoint)}
	}
	device := "<device>"
	if on.Device != "" {
		device = text.Command(on.Device)
	}
	return Cure{
		Kind: ProtectDisk,
		Text: "If the data was deleted, and no other member or backup has it, it may still be on the disk. Act at once. " +
			"But first check that the right volume is mounted. And if an etcd from before the deletion still runs, do not stop it: `etcdrescue export --live` saves its data.",
		Steps: []Step{
			{"Stop fstrim, which erases free blocks for good.", []string{"systemctl stop fstrim.timer fstrim.service"}},
			stopWriting,
			{"Search the disk. End the line with a new folder on ANOTHER disk.", []string{"etcdrescue carve " + device + " --out"}},
		},
	}
}
