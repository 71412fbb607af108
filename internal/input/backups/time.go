package backups

import (
	"path/filepath"
	"regexp"
	"strconv"
	"time"
)

// nameStyle is how a name gives a time. Only times of one style are compared: the
// others may be in another zone, or leave out the hour.
type nameStyle int

const (
	unixSeconds nameStyle = iota
	dateAndTime
	dateOnly
	undated
)

var (
	// k3s, RKE2 and Gardener end a name with seconds since 1970, here from 2014 to 2033.
	unixPattern = regexp.MustCompile(`.*(?:^|\D)(1[4-9]\d{8})(?:\d{3})?(?:\D|$)`)
	// Scripts use the output of date, with any separators or none.
	datePattern = regexp.MustCompile(`(?:^|\D)(20\d\d)[-_./]?(0[1-9]|1[0-2])[-_./]?(0[1-9]|[12]\d|3[01])` +
		`(?:[-_./T ]?([01]\d|2[0-3])(?:[-_.:]?([0-5]\d)(?:[-_.:]?([0-5]\d))?)?)?(Z)?(?:\D|$)`)
)

// TimeOf returns when a backup was taken: by its name, or else by the time at
// which the file was last modified. A copy often loses the latter.
func TimeOf(path string, modified time.Time) (taken time.Time, inName bool) {
	taken, style := timeInName(filepath.Base(path))
	if style == undated {
		return modified, false
	}
	return taken, true
}

func timeInName(name string) (time.Time, nameStyle) {
	if match := unixPattern.FindStringSubmatch(name); match != nil {
		seconds, _ := strconv.ParseInt(match[1], 10, 64) // the pattern admits only digits
		return time.Unix(seconds, 0), unixSeconds
	}
	match := datePattern.FindStringSubmatch(name)
	if match == nil {
		return time.Time{}, undated
	}
	number := func(group int) int {
		n, _ := strconv.Atoi(match[group]) // what is left out is zero
		return n
	}
	zone := time.Local
	if match[7] == "Z" {
		zone = time.UTC
	}
	taken := time.Date(number(1), time.Month(number(2)), number(3), number(4), number(5), number(6), 0, zone)
	if match[4] == "" {
		return taken, dateOnly
	}
	return taken, dateAndTime
}
