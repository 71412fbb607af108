package main

import (
	"fmt"
	"strconv"

	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// numberOrDash gives a dash for zero, which stands for unknown.
func numberOrDash[T int64 | uint64](n T) string {
	if n == 0 {
		return "-"
	}
	return strconv.FormatUint(uint64(n), 10)
}

func decimal(n int64) string { return strconv.FormatInt(n, 10) }

// firstOf returns the first most items, or all if most is zero, and how many are left out.
func firstOf[T any](items []T, most uint) (first []T, rest int) {
	if most == 0 || uint(len(items)) <= most {
		return items, 0
	}
	return items[:most], len(items) - int(most)
}

func unlessZero[T int64 | uint64](n T, format string) string {
	if n == 0 {
		return ""
	}
	return fmt.Sprintf(format, n)
}

func onOrOff(on bool) string {
	if on {
		return "on"
	}
	return "off"
}

func countUnlessZero(n int, noun string) string {
	if n == 0 {
		return ""
	}
	return ", " + text.Count(n, noun)
}

func escapeAll(words []string) (escaped []string) {
	for _, word := range words {
		escaped = append(escaped, text.Escape(word))
	}
	return escaped
}
