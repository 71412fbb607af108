package live

import (
	"testing"
	"time"
)

func TestTheTimeAfterWhichNewsWereWritten(t *testing.T) {
	write, quiet, down := look{hasNews: true, isAhead: true}, look{}, look{isOutOfTouch: true}
	backlog, committed := look{hasNews: true, wasCutOff: true}, look{hasNews: true}
	// The looks are two seconds apart, and want is the one after which the last one's news came.
	for name, c := range map[string]struct {
		looks []look
		want  int64
	}{
		"after a silence":                    {[]look{write, quiet, quiet, write}, 2},
		"after the member was down":          {[]look{write, quiet, down, quiet, backlog}, 1},
		"after it was cut off":               {[]look{write, quiet, quiet, backlog}, 0},
		"while it goes on catching up":       {[]look{write, quiet, backlog, committed}, 0},
		"once an entry has come uncommitted": {[]look{write, quiet, backlog, write, write}, 3},
		"once the backlog has ended":         {[]look{write, down, committed, quiet, write}, 3},
	} {
		w := watch{hasSeenEnd: true}
		var after time.Time
		for i, l := range c.looks {
			l.start, l.isAtEnd, l.isWhole = time.Unix(2*int64(i), 0), true, true
			after = w.see(l)
		}
		if got := after.Unix() / 2; got != c.want {
			t.Errorf("%s: they came after look %d, want %d", name, got, c.want)
		}
	}
}
