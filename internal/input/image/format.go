package image

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"strings"

	"github.com/mholt/archives"

	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// virtualDisks maps the first bytes of a virtual machine's disk to its format.
// These formats move or compress blocks, so a scan would find only some of them.
var virtualDisks = []struct{ magic, name string }{
	{"QFI\xfb", "qcow2"},
	{"KDMV", "VMDK"},
	{"# Disk DescriptorFile", "VMDK"},
	{"vhdxfile", "VHDX"},
	{"conectix", "VHD"},
	{"<<< ", "VDI"},
}

// checkRaw refuses a file whose bytes are not those of the disk.
func (m *Image) checkRaw() error {
	head := make([]byte, SectorSize)
	m.Read(head, 0)
	for _, format := range virtualDisks {
		if bytes.HasPrefix(head, []byte(format.magic)) {
			return fmt.Errorf("this is a %s image, and carve needs a raw one. Convert it onto another disk first: %s",
				format.name, text.Command("qemu-img", "convert", "-O", "raw", m.Name, "disk.raw"))
		}
	}
	if isBlockDevice(m.info) {
		return m.Err()
	}
	packed := []archives.Format{archives.Gz{}, archives.Zstd{}, archives.Xz{}, archives.Bz2{}, archives.Lz4{}, archives.Zip{}, archives.SevenZip{}}
	for _, format := range packed {
		match, err := format.Match(context.Background(), "", bytes.NewReader(head))
		if err == nil && match.ByStream {
			return fmt.Errorf("this file is compressed (%s), and carve needs a raw image. Unpack it onto another disk first",
				strings.TrimPrefix(format.Extension(), "."))
		}
	}
	return m.Err()
}

// IsLUKSHeader reports whether a sector begins an encrypted volume.
func IsLUKSHeader(sector []byte) bool { return bytes.HasPrefix(sector, []byte("LUKS\xba\xbe\x00")) }

// SmallBlockSize returns the block size of an ext file system whose superblock
// is this sector, if that is below the usual 4 KiB. Otherwise it returns zero.
// mkfs.ext4 gives small volumes such blocks.
func SmallBlockSize(sector []byte) int64 {
	const magicAt, sizeAt, perGroupAt, magic = 56, 24, 32, 0xef53
	le := binary.LittleEndian
	if le.Uint16(sector[magicAt:]) != magic || le.Uint32(sector[sizeAt:]) > 1 {
		return 0
	}
	size := int64(1024) << le.Uint32(sector[sizeAt:])
	if int64(le.Uint32(sector[perGroupAt:])) != 8*size { // one block is a group's bitmap
		return 0
	}
	return size
}
