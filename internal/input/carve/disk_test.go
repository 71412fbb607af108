package carve_test

import (
	"bytes"
	"maps"
	"math/rand/v2"
	"slices"

	"github.com/etcdrescue/etcdrescue/fixtures/scene"
)

const blockSize = 4096

// testDisk lays files out as a file system might, with no metadata.
type testDisk struct {
	random *rand.Rand
	// longest is the most blocks in an extent.
	longest int
	extents []*testExtent
}

// testExtent is a part of a file. Data aliases the file, so that overwriting the
// extent also shows in the file what the disk has lost.
type testExtent struct {
	data   []byte
	isOurs bool
	// start is its offset in the file, and offset that in the image.
	start, offset int
}

func (d *testDisk) add(file []byte, isOurs bool) {
	for start := 0; start < len(file); {
		end := min(len(file), start+(1+d.random.IntN(d.longest))*blockSize)
		d.extents = append(d.extents, &testExtent{data: file[start:end], isOurs: isOurs, start: start})
		start = end
	}
}

func (d *testDisk) addDir(dir *scene.Dir, isOurs bool) {
	d.add(dir.DB, isOurs)
	for _, files := range []map[string][]byte{dir.WAL, dir.Snaps} {
		for _, name := range slices.Sorted(maps.Keys(files)) {
			d.add(files[name], isOurs)
		}
	}
}

func (d *testDisk) noise(size int) []byte {
	b := make([]byte, size)
	if d.random.IntN(3) > 0 { // else it is free space, or was discarded
		_, _ = rand.NewChaCha8([32]byte{byte(d.random.Uint32()), byte(d.random.Uint32()), byte(d.random.Uint32())}).Read(b)
	}
	return b
}

// image shuffles the extents, puts other data between them, and starts at any sector.
func (d *testDisk) image() []byte {
	d.random.Shuffle(len(d.extents), func(i, j int) { d.extents[i], d.extents[j] = d.extents[j], d.extents[i] })
	image := bytes.NewBuffer(d.noise(d.random.IntN(64) * 512))
	shifts := map[int]bool{}
	for _, e := range d.extents {
		// In so small an image, two files would often line up by chance. The test of a
		// restarted etcd lines them up on purpose.
		for shifts[image.Len()-e.start] {
			image.Write(d.noise(blockSize))
		}
		e.offset, shifts[image.Len()-e.start] = image.Len(), true
		image.Write(e.data)
		image.Write(make([]byte, -len(e.data)&(blockSize-1)))
		image.Write(d.noise(d.random.IntN(3) * blockSize))
	}
	return image.Bytes()
}

// overwrite gives a share of our blocks to other files, and zeroes them in our own.
func (d *testDisk) overwrite(image []byte, share float64) (count int) {
	for _, e := range d.extents {
		for at := 0; at < len(e.data) && e.isOurs; at += blockSize {
			if d.random.Float64() < share {
				clear(e.data[at:min(at+blockSize, len(e.data))])
				copy(image[e.offset+at:], d.noise(blockSize))
				count++
			}
		}
	}
	return count
}
