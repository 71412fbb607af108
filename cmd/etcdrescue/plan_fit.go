package main

import (
	"slices"
	"strings"
)

// mostReportLines is what a plan may take with its next steps: about one screen.
const mostReportLines = 60

// A priority says what gives way first when a report is too long.
type priority int

const (
	// always is what a person must decide on. Each such line has a bounded length.
	always priority = iota
	important
	useful
	example
	background
)

// A section is a label with some paragraphs beside it.
type section struct {
	label string
	parts []part
}

// A part is one paragraph. It never has a higher priority than one that it explains.
type part struct {
	priority priority
	text     string
}

func sectionOf(label string, p priority, texts ...string) section {
	s := section{label: label}
	s.add(p, texts...)
	return s
}

func (s *section) add(p priority, texts ...string) {
	for _, text := range texts {
		s.parts = append(s.parts, part{p, text})
	}
}

// countLines returns how many lines some printing would take.
func (p *printer) countLines(printing func(*printer)) int {
	var printed strings.Builder
	trial := newPrinter(&printed)
	trial.width = p.width
	printing(trial)
	_ = trial.Flush() // a Builder does not fail
	return strings.Count(printed.String(), "\n")
}

// sections prints as much as fits in some lines. It takes the parts by priority,
// and within one from the top, until one does not fit. It then says that some are left out.
func (p *printer) sections(all []section, room int) {
	var parts []*part
	for _, s := range all {
		for i := range s.parts {
			parts = append(parts, &s.parts[i])
		}
	}
	slices.SortStableFunc(parts, func(a, b *part) int { return int(a.priority - b.priority) })

	room-- // for the line that says so
	isShown := map[*part]bool{}
	for _, next := range parts {
		room -= p.countLines(func(p *printer) { p.field("", next.text) })
		if room < 0 && next.priority != always {
			break
		}
		isShown[next] = true
	}

	for _, s := range all {
		var texts []string
		for i := range s.parts {
			if isShown[&s.parts[i]] {
				texts = append(texts, s.parts[i].text)
			}
		}
		p.field(s.label, texts...)
	}
	if len(isShown) < len(parts) {
		p.field("More", "some details are left out here; -w json has them all")
	}
}
