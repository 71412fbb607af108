package clock

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata" // the test needs a zone with daylight saving time on any machine
)

func TestParse(t *testing.T) {
	berlin, err := time.LoadLocation("Europe/Berlin")
	if err != nil {
		t.Fatal(err)
	}
	now := time.Date(2026, 7, 1, 3, 0, 0, 0, berlin)
	for text, want := range map[string]string{
		"2026-06-30T14:10:00Z":            "2026-06-30T14:10:00Z",
		"2026-06-30t14:10:00.25z":         "2026-06-30T14:10:00.25Z",
		"2026-06-30T14:10:00-04:00":       "2026-06-30T18:10:00Z",
		" 2026-06-30  14:10:05 UTC ":      "2026-06-30T14:10:05Z",
		"2026-06-30 14:10:05 +0000 UTC":   "2026-06-30T14:10:05Z",
		"2026-06-30 14:10:05 +02:00":      "2026-06-30T12:10:05Z",
		"2026-06-30 14:10:05 +0200 CEST":  "2026-06-30T12:10:05Z",
		"Tue, 30 Jun 2026 14:10:05 +0200": "2026-06-30T12:10:05Z",
		"2026-06-30 14:10":                "2026-06-30T12:10:00Z",
		"2026-01-30 14:10":                "2026-01-30T13:10:00Z",
		"2026-06-30":                      "2026-06-29T22:00:00Z",
		"2:10":                            "2026-07-01T00:10:00Z",
		"14:10":                           "2026-06-30T12:10:00Z",
		"02:10 UTC":                       "2026-06-30T02:10:00Z",
		"20m":                             "2026-07-01T00:40:00Z",
		"-1h30m":                          "2026-06-30T23:30:00Z",
		"1.5h ago":                        "2026-06-30T23:30:00Z",
		"2 days 1 hour ago":               "2026-06-29T00:00:00Z",
		"":                                "expected RFC 3339",
		"UTC":                             "expected RFC 3339",
		"1410":                            "expected RFC 3339",
		"01/02/2026":                      "expected RFC 3339",
		"14:10 CST":                       "expected RFC 3339",
		"99999999d":                       "expected RFC 3339",
		"2026-02-30 10:00":                "no valid date",
		"0001-01-01T00:00:00Z":            "no valid date",
		"25:00":                           "no valid date",
		"2026-03-29 02:30":                "skipped",
		"2025-10-26 02:30":                "write 2025-10-26T02:30:00+02:00 or 2025-10-26T02:30:00+01:00",
	} {
		parsed, err := Parse(text, now)
		if err != nil {
			if strings.HasSuffix(want, "Z") || !strings.Contains(err.Error(), want) {
				t.Errorf("%q: %v, want %s", text, err, want)
			}
			continue
		}
		if got := parsed.UTC().Format(time.RFC3339Nano); got != want {
			t.Errorf("%q is %s, want %s", text, got, want)
		}
		again, err := Parse(Format(parsed), now)
		if err != nil || !again.Equal(parsed.Truncate(time.Second)) {
			t.Errorf("%q is printed as %q, which reads back as %v (%v)", text, Format(parsed), again, err)
		}
	}
}
