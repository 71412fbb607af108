package main

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
)

// diskImage is 4 GB of other data, with the Kubernetes dir scattered in it.
var diskImage = &dataset{name: "disk.img", from: kubernetes, make: makeDiskImage}

func carveRows(s settings) []row {
	c := commands{s, diskImage}
	read := &contender{name: "dd", needs: diskImage, command: []string{"dd", "if=" + diskImage.path(s), "of=/dev/null", "bs=1048576"}}
	scan := &contender{name: "carve, the scan alone", needs: diskImage, command: []string{helper("scandisk"), diskImage.path(s)}}
	const mostTime = 1.42 // 70% of the speed of reading
	return []row{
		{diskImage, scan, read, mostTime, 256},
		{diskImage, c.ours("carve", "carve", "--out", c.out()), read, 0, 256},
	}
}

func makeDiskImage(_ context.Context, s settings, path string) (err error) {
	const imageSize, blockSize, longestExtent = 4_000_000_000, 4096, 32 << 20
	random := rand.New(rand.NewPCG(1, 1))
	names, err := filepath.Glob(filepath.Join(kubernetes.path(s), "member", "*", "*"))
	if err != nil {
		return err
	}
	var extents []*io.SectionReader
	free := int64(imageSize)
	for _, name := range names {
		file, err := os.Open(name)
		if err != nil {
			return err
		}
		defer file.Close()
		size, err := file.Seek(0, io.SeekEnd)
		if err != nil {
			return err
		}
		free -= size
		for at := int64(0); at < size; {
			length := min(size-at, (1+random.Int64N(longestExtent/blockSize))*blockSize)
			extents = append(extents, io.NewSectionReader(file, at, length))
			at += length
		}
	}
	random.Shuffle(len(extents), func(i, j int) { extents[i], extents[j] = extents[j], extents[i] })

	image, err := os.Create(path + ".partial")
	if err != nil {
		return err
	}
	other := rand.NewChaCha8([32]byte{})
	between := free / int64(len(extents)) / blockSize * blockSize
	for _, e := range extents {
		padding := make([]byte, -e.Size()&(blockSize-1))
		_, otherErr := io.CopyN(image, other, between)
		_, extentErr := io.Copy(image, e)
		_, paddingErr := image.Write(padding)
		if err := errors.Join(otherErr, extentErr, paddingErr); err != nil {
			return errors.Join(err, image.Close())
		}
	}
	if err := image.Close(); err != nil {
		return err
	}
	return os.Rename(image.Name(), path)
}
