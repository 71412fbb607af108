package clock

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
)

// Forms ends the help text of a flag that takes a time.
const Forms = `RFC 3339, a local time such as "2026-03-01 14:10" or 14:10, or a duration ago such as 20m`

// Flag is a pflag.Value for a time. Its Time is zero until it is set.
type Flag struct {
	Time time.Time
	// timeOfDay is the text, if that has neither a date nor a duration.
	timeOfDay string
}

// Type names the value in the help.
func (f *Flag) Type() string { return "time" }

// String is empty if the flag is not set.
func (f *Flag) String() string {
	if f.Time.IsZero() {
		return ""
	}
	return f.Time.Format(time.RFC3339Nano)
}

// Set parses the text against this machine's clock and time zone.
func (f *Flag) Set(text string) error { return f.SetAt(text, time.Now()) }

// SetAt is Set with another present.
func (f *Flag) SetAt(text string, now time.Time) (err error) {
	*f = Flag{}
	if timeOfDayForm.MatchString(text) {
		f.timeOfDay = text
	}
	f.Time, err = Parse(text, now)
	return err
}

// Near moves a time of day to the day on which it lies nearest to another time. It leaves a
// time that has a date as it is.
func (f *Flag) Near(other time.Time) (time.Time, error) {
	const halfDay = 12 * time.Hour
	if f.timeOfDay == "" {
		return f.Time, nil
	}
	return Parse(f.timeOfDay, other.Add(halfDay).In(f.Time.Location()))
}

// IsSet reports whether the flag was given.
func (f *Flag) IsSet() bool { return !f.Time.IsZero() }

var errForm = errors.New("expected " + Forms)

var (
	absoluteForm  = regexp.MustCompile(`^(\d{4}-\d\d-\d\d)?[T ]?(\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?)? ?(Z|UTC|GMT|[+-]\d\d:?\d\d)?$`)
	timeOfDayForm = regexp.MustCompile(`^\s*\d\d?:\d\d`)
	// Go's programs log the zone's name after its offset. Alone, a name is ambiguous.
	namedOffset  = regexp.MustCompile(`([+-]\d\d:?\d\d) [A-Z]{3,5}$`)
	durationPart = regexp.MustCompile(`^(\d+(?:\.\d+)?) ?([A-Z]+) ?`)
)

// Parse reads a time. One without a zone is in the zone of now. A time of day
// without a date is the last such time up to now.
func Parse(text string, now time.Time) (time.Time, error) {
	text = strings.ToUpper(strings.Join(strings.Fields(text), " "))
	if described, err := time.Parse(time.RFC1123Z, text); err == nil { // as in "kubectl describe"
		return described, nil
	}
	text = namedOffset.ReplaceAllString(text, "$1")
	parts := absoluteForm.FindStringSubmatch(text)
	if parts == nil || parts[1]+parts[2] == "" {
		ago, err := parseAgo(text)
		if err != nil {
			return time.Time{}, err
		}
		return now.Add(-ago).Round(0), nil
	}
	date, timeOfDay := parts[1], parts[2]
	zone, err := parseZone(parts[3], now.Location())
	if err != nil {
		return time.Time{}, err
	}
	switch strings.Count(timeOfDay, ":") {
	case 0:
		timeOfDay = "00:00:00"
	case 1:
		timeOfDay += ":00"
	}
	if date == "" {
		date = lastDateOf(timeOfDay, now.In(zone))
	}
	return parseIn(date+" "+timeOfDay, zone)
}

func parseZone(text string, local *time.Location) (*time.Location, error) {
	switch text {
	case "":
		return local, nil
	case "Z", "UTC", "GMT":
		return time.UTC, nil
	}
	t, err := time.Parse("-0700", strings.ReplaceAll(text, ":", ""))
	if err != nil {
		return nil, fmt.Errorf("%s is no offset from UTC", text)
	}
	_, offset := t.Zone()
	return time.FixedZone("", offset), nil
}

// lastDateOf returns today's date, or yesterday's if the time of day is still to come.
func lastDateOf(timeOfDay string, now time.Time) string {
	today := now.Format(time.DateOnly)
	t, err := time.ParseInLocation(time.DateTime, today+" "+timeOfDay, now.Location())
	if err == nil && t.After(now) {
		return now.AddDate(0, 0, -1).Format(time.DateOnly)
	}
	return today
}

// parseIn refuses a local time that a change of daylight saving time skips or
// repeats. Go would pick an hour without a word.
func parseIn(text string, zone *time.Location) (time.Time, error) {
	wall, err := time.Parse(time.DateTime, text)
	if err != nil || wall.Unix() <= 0 {
		return time.Time{}, fmt.Errorf("%s is no valid date and time", text)
	}
	var found []time.Time
	// The offsets of the day before and the day after are all that can apply.
	for _, days := range []int{-1, 1} {
		_, offset := wall.AddDate(0, 0, days).In(zone).Zone()
		t := wall.Add(-time.Duration(offset) * time.Second).In(zone)
		_, actual := t.Zone()
		if actual == offset {
			found = append(found, t)
		}
	}
	switch {
	case len(found) == 0:
		return time.Time{}, fmt.Errorf("the local clock skipped %s; add an offset, or UTC", text)
	case !found[0].Equal(found[len(found)-1]):
		return time.Time{}, fmt.Errorf("the local clock showed %s twice; write %s or %s", text, found[0].Format(time.RFC3339), found[1].Format(time.RFC3339))
	}
	return found[0], nil
}

var units = map[string]time.Duration{
	"S": time.Second, "SEC": time.Second, "SECS": time.Second, "SECOND": time.Second, "SECONDS": time.Second,
	"M": time.Minute, "MIN": time.Minute, "MINS": time.Minute, "MINUTE": time.Minute, "MINUTES": time.Minute,
	"H": time.Hour, "HR": time.Hour, "HRS": time.Hour, "HOUR": time.Hour, "HOURS": time.Hour,
	"D": 24 * time.Hour, "DAY": 24 * time.Hour, "DAYS": 24 * time.Hour,
	"MS": time.Millisecond,
}

// parseAgo reads "1h30m", "-20m" and "2 days ago". time.ParseDuration has
// neither days nor words.
func parseAgo(text string) (time.Duration, error) {
	const century = 100 * 365 * 24 * time.Hour // more would overflow
	rest := strings.TrimSuffix(strings.TrimPrefix(text, "-"), "AGO")
	var total float64
	for {
		part := durationPart.FindStringSubmatch(rest)
		if part == nil {
			return 0, errForm
		}
		number, err := strconv.ParseFloat(part[1], 64)
		unit, isUnit := units[part[2]]
		total += number * float64(unit)
		if err != nil || !isUnit || total > float64(century) {
			return 0, errForm
		}
		rest = rest[len(part[0]):]
		if rest == "" {
			return time.Duration(total), nil
		}
	}
}
