package inspect

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// maxSaved is far above any real output: a source takes under a kilobyte.
const maxSaved = 16 << 20

var errNotSaved = errors.New(`not the output of "etcdrescue inspect -w json"`)

// readSaved reads a file with the output of one run of inspect, or of several.
func readSaved(at source.Source) (all []Summary, err error) {
	file, err := os.Open(at.File)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	// A shell on Windows saves output with a byte order mark, or as UTF-16.
	decoder := json.NewDecoder(transform.NewReader(io.LimitReader(file, maxSaved), unicode.BOMOverride(transform.Nop)))
	for {
		var saved Inspection
		switch err := decoder.Decode(&saved); {
		case errors.Is(err, io.EOF) && len(all) > 0:
			return all, nil
		case err != nil:
			return nil, fmt.Errorf("%w: %w", errNotSaved, err)
		case saved.Format > Format:
			return nil, fmt.Errorf("it has format %d, and this release reads format %d; use the same release on all hosts", saved.Format, Format)
		case saved.Format != Format || len(saved.Sources) == 0:
			return nil, errNotSaved
		}
		for _, s := range saved.Sources {
			s.Source, s.SavedIn = text.Scrub(s.Label()), at.Label
			all = append(all, s)
		}
	}
}
