package main

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/kube/cascade"
	livecluster "github.com/etcdrescue/etcdrescue/internal/output/cluster"
	"github.com/etcdrescue/etcdrescue/internal/query/revert"
	"github.com/etcdrescue/etcdrescue/internal/sys/disk"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// reporter describes what became of a Set.
type reporter func(cascade.Present, cascade.Outcomes) *revert.Report

func (a *app) writeRevert(c *cobra.Command, work livecluster.Restoration, describe reporter, sources, gaps []string, f *revertFlags) error {
	path, err := undoPath(f.undoFile, sources)
	if err != nil {
		return fmt.Errorf("%w. Name another place with --undo-file. Nothing was written", err)
	}
	// The command is printed before the first write, so that it is there after a kill too.
	work.Undo = &livecluster.UndoFile{Path: path, OnSaved: func() {
		a.say("Saved what will be replaced. The file may hold secrets. To take this revert back, run:")
		a.messages.command(2, undoCommand(c, path, f))
		_ = a.messages.Flush() // the work goes on without a place for messages
	}}
	defer work.Undo.Close()
	work.OnStage = func(stage, stages, written int) {
		a.say(fmt.Sprintf("Step %d of %d: wrote %s.", stage, stages, text.Count(written, "key")))
	}
	result, err := restore(c.Context(), &f.target, work)
	switch {
	case errors.Is(err, livecluster.ErrOtherCluster):
		return fmt.Errorf("%w. Nothing was written", err)
	case result == nil || len(result.Outcomes) == 0:
		return err
	}
	report := describe(result.Present, result.Outcomes)
	if work.Undo.Exists() {
		report.UndoFile = path
	}
	written := len(report.Names(func(o revert.Reverted) bool { return o.Outcome.IsWritten() }))
	conclusion := fmt.Sprintf("Reverted %s of %s; %s needed nothing.", humanize.Comma(int64(written)), text.Count(len(report.Objects), "object"),
		humanize.Comma(int64(report.Count(cascade.Exists)+report.Count(cascade.LeftToController))))
	if err != nil {
		a.say(conclusion + " Run this again to finish.")
		return err
	}
	printErr := a.printReport(c.Context(), report, work, f)
	incomplete := a.explainReport(report, gaps)
	isBack := func(o revert.Reverted) bool { return o.Change == cascade.Deleted && o.Outcome.IsWritten() }
	if anchor, _ := work.Set.Anchor(); anchor != "" && slices.ContainsFunc(report.Objects, isBack) {
		a.note(restartTheCollector)
	}
	isRolledBack := func(o revert.Reverted) bool { return o.Resource == "statefulsets" && o.Outcome == cascade.ChangedBack }
	if slices.ContainsFunc(report.Objects, isRolledBack) {
		a.note("a StatefulSet does not replace a Pod that is not ready. If one keeps the bad template, delete that Pod")
	}
	a.say(conclusion)
	return cmp.Or(refusalsOf(result), printErr, incomplete)
}

func sourcePaths(view *session.View) (paths []string) {
	for _, s := range view.Sources {
		paths = append(append(paths, s.Paths()...), s.Folder)
	}
	return paths
}

// undoPath keeps the file out of the working folder, which is often a data dir or a git repository.
func undoPath(chosen string, sources []string) (string, error) {
	if chosen != "" {
		return disk.CheckNewFile(chosen, sources)
	}
	state := os.Getenv("XDG_STATE_HOME")
	if state == "" {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", err
		}
		state = filepath.Join(home, ".local", "state")
	}
	folder := filepath.Join(state, "etcdrescue")
	// The home of etcd's own user is often the data dir.
	if slices.ContainsFunc(sources, func(source string) bool { return source != "" && disk.Within(source, folder) }) {
		return "", disk.Refuse(folder, "lies in a source")
	}
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return "", err
	}
	return disk.CheckNewFile(filepath.Join(folder, "revert-"+time.Now().UTC().Format("20060102-150405.000")+".jsonl"), sources)
}

var connectionFlags = []string{"endpoints", "cacert", "cert", "key", "insecure-transport", "insecure-skip-tls-verify", "dial-timeout", "command-timeout"}

// undoCommand leaves out the password, for which the command asks.
func undoCommand(c *cobra.Command, path string, f *revertFlags) string {
	words := append([]string{"etcdrescue", "revert", "--undo", path},
		repeatedFlags(c, func(name string) bool { return name == "encryption-config" || slices.Contains(connectionFlags, name) })...)
	if user := f.target.Auth.Username; user != "" {
		words = append(words, "--user", user)
	}
	return text.Command(words...)
}

// undoRevert takes the writes in a file for an accident.
func (a *app) undoRevert(c *cobra.Command, args []string, f *revertFlags) error {
	if len(args) > 0 || f.narrows() || f.bounds.window() != (revert.Window{}) {
		return usageError(c, "--undo takes back a whole revert, so it takes no SOURCE and no selection")
	}
	work, err := livecluster.ReadUndo(f.undo, f.encryption.reader())
	if err != nil {
		return err
	}
	work.Set.Overwrites, work.APIServer = f.overwrites, f.encryption.apiServer(work.Set.Reader.Prefixes)
	describe := func(present cascade.Present, outcomes cascade.Outcomes) *revert.Report {
		return revert.NewReport(work.Set, present, outcomes)
	}
	if f.writes() {
		return a.writeRevert(c, work, describe, nil, nil, f)
	}
	present := work.Set.AsLeft()
	return a.previewRevert(c.Context(), describe(present, work.Set.Decide(present)), work, nil, f)
}
