package doctor

import (
	"regexp"
	"slices"
	"testing"

	"github.com/etcdrescue/etcdrescue/fixtures"
)

func matchesIn(t *testing.T, path, pattern string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllSubmatch(fixtures.Read(t, path), -1) {
		found = append(found, string(match[1]))
	}
	return slices.Compact(slices.Sorted(slices.Values(found)))
}

func TestTheManualListsExactlyTheCodes(t *testing.T) {
	codes := matchesIn(t, "codes.go", `Code = "(.*)"`)
	const codeInDocs = "`([a-z][a-z0-9]*(?:-[a-z0-9]+)+)`"
	if listed := matchesIn(t, "../../../docs/findings.md", codeInDocs); !slices.Equal(listed, codes) {
		t.Errorf("findings.md lists\n%q, want\n%q", listed, codes)
	}
	for _, code := range matchesIn(t, "../../../docs/runbook.md", codeInDocs) {
		if !slices.Contains(codes, code) {
			t.Errorf("the runbook names %s, which is no code", code)
		}
	}
}
