// Package quiet makes etcd's libraries fit to call from a library: they log,
// and on a bad file or a full disk they panic or end the process.
package quiet

import (
	"fmt"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// Logger prints nothing, and turns a fatal entry into a panic for panics.Catch.
func Logger() *zap.Logger {
	return zap.NewNop().WithOptions(zap.WithFatalHook(giveUp{}), zap.WithPanicHook(giveUp{}))
}

type giveUp struct{}

func (giveUp) OnWrite(entry *zapcore.CheckedEntry, fields []zapcore.Field) {
	for _, field := range fields {
		if cause, isError := field.Interface.(error); isError {
			panic(fmt.Errorf("%s: %w", entry.Message, cause))
		}
	}
	panic(entry.Message)
}
