package main

import (
	"fmt"
	"slices"
	"strings"

	"github.com/mattn/go-runewidth"

	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	etcdrecover "github.com/etcdrescue/etcdrescue/recover"
)

// lineWidth is the room beside a label.
const lineWidth = defaultWidth - labelWidth - 1

// clip shortens a text to about so many lines beside a label.
func clip(s string, lines int) string {
	return runewidth.Truncate(strings.ReplaceAll(s, "\n", " "), lines*lineWidth, "...")
}

// summarySections say in a few lines what the losses come to.
func summarySections(summary etcdrecover.LossSummary) []section {
	lost := "no key can be named as lost, but see each LOSS below"
	if summary.Lost.Keys > 0 {
		lost = describeCount(summary.Lost, "wrong or missing")
	}
	sections := []section{sectionOf("Lost", always, lost)}
	if summary.Doubtful.Keys > 0 {
		sections = append(sections, sectionOf("Doubtful", always, describeCount(summary.Doubtful, "that may be wrong")))
	}

	unknown := sectionOf("Unknown", always)
	const mostAlwaysShown = 2
	for i, what := range summary.Unknown {
		if i < mostAlwaysShown {
			unknown.add(always, clip(what, 2))
		} else {
			unknown.add(important, clip(what, 2))
		}
	}
	return append(sections, unknown)
}

func describeCount(count etcdrecover.KeyCount, how string) string {
	described := text.Count(count.Keys, "key") + " " + how
	var resources []string
	for _, r := range count.ByResource {
		resources = append(resources, fmt.Sprintf("%d %s", r.Keys, r.Resource))
	}
	if len(resources) > 0 {
		described += ": " + text.List(resources, 5)
	}
	return clip(described, 2)
}

// lossSections give one section to all losses of a code.
func lossSections(losses []etcdrecover.Loss) (sections []section) {
	// A flood of losses must leave room for the warnings.
	const mostImportant = 3
	for i, code := range (&etcdrecover.LossError{Losses: losses}).Codes() {
		rank := important
		if i >= mostImportant {
			rank = useful
		}
		same := slices.DeleteFunc(slices.Clone(losses), func(l etcdrecover.Loss) bool { return l.Code != code })
		sections = append(sections, lossSection(same, rank))
	}
	return sections
}

func lossSection(losses []etcdrecover.Loss, rank priority) section {
	first, code := losses[0], losses[0].Code
	tag := code
	if len(losses) > 1 {
		tag = fmt.Sprintf("%s, the first of %d", code, len(losses))
	}
	s := sectionOf("LOSS", rank, fmt.Sprintf("%s (%s)", clip(first.Message, 5), tag))
	// For other codes, an open range is what may be wrong, and the message says so.
	endsTheHistory := code == etcdrecover.LossEntriesLost || code == etcdrecover.LossEndUnknown
	if endsTheHistory && first.FirstRevision > 0 && first.LastRevision == 0 {
		s.add(example, fmt.Sprintf("any revision from %d on is lost", first.FirstRevision))
	}

	var wrong, doubtful, neighbours []string
	var leftOut []etcdrecover.Entry
	for _, l := range losses {
		wrong, doubtful = append(wrong, l.Keys...), append(doubtful, l.DoubtfulKeys...)
		neighbours, leftOut = append(neighbours, l.Neighbours...), append(leftOut, l.LeftOut...)
	}
	if code == etcdrecover.LossKeysDoubtful {
		wrong, doubtful = nil, wrong
	}
	s.addKeys("wrong or missing", wrong)
	s.addKeys("may be wrong", doubtful)
	s.addKeys("keys that lie beside it", neighbours)
	if len(leftOut) > 0 {
		s.add(example, describeEntries("still readable, to redo by hand:", leftOut, 5))
	}
	return s
}

func (s *section) addKeys(what string, keys []string) {
	const mostShown = 4
	if len(keys) == 0 {
		return
	}
	keys = slices.Clone(keys)
	for i := range min(len(keys), mostShown) {
		keys[i] = clip(keys[i], 1)
	}
	s.add(example, what+": "+text.List(keys, mostShown))
}

// describeEntries gives a heading and one line for each of the first entries.
func describeEntries(heading string, entries []etcdrecover.Entry, most int) string {
	lines := []string{heading}
	for _, e := range entries[:min(len(entries), most)] {
		request := e.Request
		_, writes, hasBranch := strings.Cut(request, " then ")
		if hasBranch && strings.HasPrefix(request, "if ") {
			request = "if ... then " + writes
		}
		lines = append(lines, clip(fmt.Sprintf("  %d: %s", e.Index, request), 1))
	}
	if len(entries) > most {
		lines = append(lines, fmt.Sprintf("  and %d more; -w json lists them all", len(entries)-most))
	}
	return strings.Join(lines, "\n")
}
