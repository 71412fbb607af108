package main

import (
	"io"
	"time"

	"github.com/schollz/progressbar/v3"

	"github.com/etcdrescue/etcdrescue/internal/sys/progress"
)

// bar shows the stage that is running, on a terminal and for long work only.
type bar struct {
	terminal io.Writer // nil if there is none
	stage    string
	since    time.Time
	shown    *progressbar.ProgressBar
}

func newBar(stream io.Writer) *bar {
	if _, ok := terminalOf(stream); !ok {
		return &bar{}
	}
	return &bar{terminal: stream}
}

func (b *bar) report() progress.Func {
	if b.terminal == nil {
		return nil
	}
	return b.update
}

func (b *bar) update(stage string, done, total int64) {
	const noticeable = 300 * time.Millisecond
	finished := total > 0 && done >= total
	if stage != b.stage || done == 0 || finished {
		b.clear()
		b.stage, b.since = stage, time.Now()
	}
	if finished || time.Since(b.since) < noticeable {
		return
	}
	if b.shown == nil {
		if total == 0 {
			total = -1 // a spinner
		}
		b.shown = progressbar.NewOptions64(total,
			progressbar.OptionSetWriter(b.terminal), progressbar.OptionSetDescription(stage), progressbar.OptionShowBytes(true),
			progressbar.OptionSetWidth(20), progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
	}
	_ = b.shown.Set64(done) // a bar that cannot be drawn is no reason to stop
}

func (b *bar) clear() {
	if b.shown != nil {
		_ = b.shown.Finish()
		b.shown = nil
	}
}
