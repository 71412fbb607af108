package text

import (
	"os/exec"
	"strings"
	"testing"
)

var awkward = []string{"plain", "", "two words", "it's", `"quoted"`, "#hash", "#", "~", "a;b", "$HOME", "*", "!!", "café", "line\nbreak", "\x1b[2J'", "\xff\xfe", "\u202eright-to-left", `back\slash`}

func TestAShellReadsACommandBackAsItsWords(t *testing.T) {
	line := Command(append([]string{"printf", `%s\0`}, awkward...)...)
	output, err := exec.CommandContext(t.Context(), "bash", "-c", line).Output()
	if want := strings.Join(awkward, "\x00") + "\x00"; err != nil || string(output) != want || !isPlain(line) {
		t.Errorf("%s\ngives %q (%v), want %q", line, output, err, want)
	}
}

func TestEscapeGivesDistinctPlainText(t *testing.T) {
	seen := map[string]bool{}
	for _, word := range append(awkward, `"line\nbreak"`) {
		escaped := Escape(word)
		if !isPlain(escaped) || seen[escaped] || !isPlain(strings.ReplaceAll(Scrub(word), "\n", "")) {
			t.Errorf("%q gives %q and %q", word, escaped, Scrub(word))
		}
		seen[escaped] = true
	}
}
