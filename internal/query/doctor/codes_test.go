package doctor

import (
	"maps"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/internal/etcd/release"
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

// People reach the runbook by searching for the message that they have.
func TestTheRunbookHasEachMessageOfEtcd(t *testing.T) {
	runbook := string(fixtures.Read(t, "../../../docs/runbook.md"))
	messages := slices.Concat(slices.Collect(maps.Values(etcdSays))...)
	for _, v := range release.Supported {
		messages = append(messages, release.DowngradeRefusal(v))
	}
	for _, message := range messages {
		if !strings.Contains(runbook, message) {
			t.Errorf("the runbook lacks %q", message)
		}
	}
}
