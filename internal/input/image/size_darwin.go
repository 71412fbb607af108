package image

import (
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// sizeOf asks the driver, since a device on macOS has no end to seek to.
func sizeOf(file *os.File, info fs.FileInfo) (int64, error) {
	if !isBlockDevice(info) {
		return info.Size(), nil
	}
	const getBlockSize, getBlockCount = 0x40046418, 0x40086419 // DKIOCGETBLOCKSIZE and DKIOCGETBLOCKCOUNT
	size, err := unix.IoctlGetInt(int(file.Fd()), getBlockSize)
	if err != nil {
		return 0, err
	}
	count, err := unix.IoctlGetInt(int(file.Fd()), getBlockCount)
	return int64(size) * int64(count), err
}
