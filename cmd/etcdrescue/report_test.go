package main

import (
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/net/html"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
)

func TestReportIsSelfContainedAndKeepsNamesAsText(t *testing.T) {
	t.Parallel()
	const markup = `<img src><script>`
	s := fixtures.NewServer(t, cluster.V37, markup)
	s.Dir = filepath.Join(t.TempDir(), `"><b>`)
	s.Start().Put("/"+markup+"/\x1b[2J/key", "top-secret")
	s.Lag(func() {
		s.Put("hole", "hole-secret")
		s.Put("/"+markup, "late-secret")
	})
	fixtures.EntryWith(t, s.Dir, "hole-secret").Zero(t)
	out := filepath.Join(t.TempDir(), "report.html")
	execute(t, "report", s.Dir, "--out", out).exits(exitDone)
	execute(t, "report", s.Dir, "--out", out).exits(exitFailed).says("exists")
	execute(t, "report", s.Dir, "--out", filepath.Join(s.Dir, "r.html")).exits(exitFailed).says("inside the source")

	source := string(fixtures.Read(t, out))
	page, err := html.Parse(strings.NewReader(source))
	fixtures.Check(t, err)
	var words strings.Builder
	damageMarks := 0
	for node := range page.Descendants() {
		if node.Type == html.TextNode {
			words.WriteString(node.Data + " ")
		} else if node.Data == "script" || node.Data == "img" || node.Data == "link" {
			t.Errorf("the page has a <%s>", node.Data)
		}
		for _, attribute := range node.Attr {
			if attribute.Key == "class" && attribute.Val == "damage" {
				damageMarks++
			}
		}
	}
	outcome{t, nil, words.String(), "", 0}.says("wal-zeroed", "--accept-loss", markup, `"><b>`, `\x1b[2J`, "this member voted for")
	outcome{t, nil, source, "", 0}.omits("-secret", "\x1b", "url(", "ZgotmplZ")
	if damageMarks != 1 {
		t.Errorf("%d marks of damage", damageMarks)
	}
}

func TestReportTakesAnyMixOfSources(t *testing.T) {
	t.Parallel()
	dir := unpacked(t)
	for _, sources := range [][]string{{fixtures.DB(dir)}, {fixtures.Segments(dir)[0]}, {dir, fixtures.Copy(t, fixtures.DB(dir))}} {
		out := filepath.Join(t.TempDir(), "report.html")
		execute(t, append([]string{"report", "--out", out}, sources...)...).exits(exitDone)
		outcome{t, sources, string(fixtures.Read(t, out)), "", 0}.says("/config/", "</html>")
	}
}
