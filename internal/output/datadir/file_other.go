//go:build !linux

package datadir

import (
	"errors"
	"os"
)

func clone(_, _ *os.File) bool { return false }

func startWriteBack(*os.File, int64, int64) {}

func createUnnamed(string) (*os.File, error) { return nil, errors.ErrUnsupported }

func giveName(*os.File, string) error { return errors.ErrUnsupported }
