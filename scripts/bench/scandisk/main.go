// Command scandisk runs only the first step of carve, which reads the whole disk.
// The later steps take time by the size of the data dirs, and not of the disk.
package main

import (
	"context"
	"errors"
	"log"
	"os"

	"github.com/etcdrescue/etcdrescue/internal/input/carve"
	"github.com/etcdrescue/etcdrescue/internal/input/image"
	"github.com/etcdrescue/etcdrescue/internal/sys/scratch"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: scandisk IMAGE")
	}
	m, err := image.Open(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	var space scratch.Space
	if err := errors.Join(carve.Scan(context.Background(), m, &space), space.Close()); err != nil {
		log.Fatal(err)
	}
}
