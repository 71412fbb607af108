//go:build !linux

package live

import "os"

func clone(_, _ *os.File) bool { return false }
