// Package disk is the one place that checks where output may go, and the one safe
// way to put it there.
//
// Output is built under a temporary name, made private, synced, and then renamed.
// So it is whole or absent, whenever the process fails or dies. Nothing that was
// there before is overwritten, and nothing is written inside a source.
package disk

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
)

// Resolve makes a path absolute and follows its links, as far as it exists.
func Resolve(path string) (string, error) {
	if !filepath.IsAbs(path) {
		dir, err := os.Getwd()
		if err != nil {
			return "", err
		}
		path = dir + string(filepath.Separator) + path // Join would fold "link/.." wrongly
	}
	resolved, err := filepath.EvalSymlinks(path)
	parent, name := filepath.Split(strings.TrimRight(path, "/"))
	if !errors.Is(err, fs.ErrNotExist) || name == "" {
		return resolved, err
	}
	// Anything else of that name has just been made, as by another member's backup.
	if _, err := os.Readlink(parent + name); err == nil {
		return "", fmt.Errorf("%s is a link to something that does not exist", path)
	}
	parent, err = Resolve(parent)
	return filepath.Join(parent, name), err
}

// Within reports whether path is dir or lies below it, by their names alone. Both
// must be resolved. [Inside] also sees through mounts.
func Within(dir, path string) bool {
	rel, err := filepath.Rel(dir, path)
	return dir != "" && err == nil && filepath.IsLocal(rel)
}

// Exists reports whether anything has this name, even a broken link.
func Exists(path string) bool {
	_, err := os.Lstat(path)
	return err == nil
}

// NearestExisting returns path, or the closest folder above it that exists.
func NearestExisting(path string) string {
	for !Exists(path) && path != filepath.Dir(path) {
		path = filepath.Dir(path)
	}
	return path
}

func isSameFile(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}
