//go:build !linux

package swap

import (
	"errors"
	"os"
)

// Only Linux can show that no etcd is waiting with the old db open, so only
// there is a swap in place safe.
func exchange(_, _ string) error { return errors.ErrUnsupported }

func isOpenElsewhere(*os.File) bool { return false }
