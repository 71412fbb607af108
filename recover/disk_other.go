//go:build !linux

package recover

import (
	"errors"
	"os"
)

// Only Linux can show that no etcd is waiting with the old db open, so only
// there is a swap in place safe.
func exchange(_, _ string) error { return errors.ErrUnsupported }

func isOpenElsewhere(*os.File) bool { return false }

func clone(_, _ *os.File) bool { return false }

func startWriteBack(*os.File, int64, int64) {}

func createUnnamed(string) (*os.File, error) { return nil, errors.ErrUnsupported }

func giveName(*os.File, string) error { return errors.ErrUnsupported }
