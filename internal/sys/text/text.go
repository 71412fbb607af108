// Package text makes data from a source safe to show.
package text

import (
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"
	"github.com/kballard/go-shellquote"
)

func isPlain(s string) bool {
	return utf8.ValidString(s) && !strings.ContainsFunc(s, func(r rune) bool { return !unicode.IsPrint(r) })
}

// Escape returns s as it is if it is plain text, and else quoted as in Go.
func Escape[T string | []byte](s T) string {
	if t := string(s); isPlain(t) && !strings.HasPrefix(t, `"`) {
		return t
	}
	return strconv.Quote(string(s))
}

// Scrub escapes the control characters of a message, but for line breaks.
func Scrub(message string) string {
	lines := strings.Split(message, "\n")
	for i, line := range lines {
		if !isPlain(line) {
			quoted := strconv.Quote(line)
			lines[i] = strings.ReplaceAll(quoted[1:len(quoted)-1], `\"`, `"`)
		}
	}
	return strings.Join(lines, "\n")
}

// Command joins words into a line that a shell reads back as the same words.
func Command(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		switch {
		case !isPlain(word):
			inner := strconv.QuoteToASCII(word)
			quoted[i] = "$'" + strings.ReplaceAll(inner[1:len(inner)-1], "'", `\'`) + "'"
		case strings.HasPrefix(word, "#"):
			quoted[i] = `\` + shellquote.Join(word[:1]) + shellquote.Join(word[1:])
		default:
			quoted[i] = shellquote.Join(word)
		}
	}
	return strings.Join(quoted, " ")
}

// Size gives a number of bytes in binary units.
func Size(bytes int64) string { return humanize.IBytes(uint64(max(bytes, 0))) }

// Count gives a number with its noun, such as "3 entries".
func Count[T int | int64 | uint64](n T, noun string) string {
	if noun == "key" { // the library's rule for -y has no exception for vowels
		return english.Plural(int(n), noun, "keys")
	}
	return english.Plural(int(n), noun, "")
}

// Range gives "entry 5" or "entries 5 to 9".
func Range[T int64 | uint64](noun string, first, last T) string {
	if first >= last {
		return noun + " " + strconv.FormatUint(uint64(first), 10)
	}
	return english.PluralWord(2, noun, "") + " " + strconv.FormatUint(uint64(first), 10) + " to " + strconv.FormatUint(uint64(last), 10)
}

// List joins the first few items, and counts the rest.
func List(items []string, most int) string {
	if len(items) <= most {
		return strings.Join(items, ", ")
	}
	return strings.Join(items[:most], ", ") + " and " + strconv.Itoa(len(items)-most) + " more"
}
