// Package redact writes a copy of etcd's files that holds no value, password,
// hash or token, and still shows the same fault.
//
// The copy is built only from bytes that are understood. Freed pages, slack
// space, unknown fields, leftover files and damaged stretches need not be found:
// they are blank unless some rule here vouches for them.
package redact

import (
	"context"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/evidence"
	"github.com/etcdrescue/etcdrescue/internal/progress"
	"github.com/etcdrescue/etcdrescue/internal/text"
)

// Options says where the copy goes, and how much it hides.
type Options struct {
	// Out is a folder, or an archive if its name ends like one.
	Out string
	// Keys also hides the names of keys, users, roles, members and hosts.
	Keys bool
}

// Counts says how often each thing was met, in all files together.
type Counts struct {
	Values      int64 `json:"values"`
	Credentials int64 `json:"credentials"`
	// BlankedBytes were damaged or not understood. Free space is not counted.
	BlankedBytes int64 `json:"blanked_bytes"`
	// OrderedCompares test a value with < or >, and may go the other way in the copy.
	OrderedCompares int64 `json:"ordered_compares"`
}

// Copy says where a source lies in the output.
type Copy struct {
	Source string `json:"source"`
	Path   string `json:"path"`
}

// Result describes a finished copy.
type Result struct {
	Out    string `json:"out"`
	Copies []Copy `json:"copies"`
	Counts
	// Zeroed are leftover files of etcd's, which keep only their name and size.
	Zeroed []string `json:"zeroed"`
	// LeftOut are the other files in the data dirs.
	LeftOut  []string `json:"left_out"`
	Readable []string `json:"readable"`
	Warnings []string `json:"warnings"`
}

// Write redacts the sources under one key, so that their copies can be compared,
// and forgets the key. The output appears whole or not at all.
func Write(ctx context.Context, sources []*evidence.Source, options Options) (*Result, error) {
	out, err := chooseOutput(options.Out, sources)
	if err != nil {
		return nil, err
	}
	m := newMasker()
	l, err := layOut(m, sources)
	if err != nil {
		return nil, err
	}
	if options.Keys {
		if err := learnNames(ctx, m, l); err != nil {
			return nil, err
		}
	}
	if err := out.write(ctx, l, func() error { return m.err }); err != nil {
		return nil, err
	}
	return &Result{
		Out: options.Out, Copies: l.copies, Counts: m.counts, Zeroed: l.zeroed, LeftOut: l.leftOut,
		Readable: readable(options.Keys), Warnings: warnings(m.counts, sources),
	}, nil
}

// learnNames makes a copy to nowhere, since a name's replacement depends on all others.
func learnNames(ctx context.Context, m *masker, l *layout) error {
	stage := progress.Start(ctx, "collecting names", l.size())
	defer stage.End()
	m.keys, m.accounts, m.collecting = newKeyOrdering(), newAccountOrdering(), true
	for _, f := range l.files {
		if _, err := f.write(ctx, stage.Writer()); err != nil {
			return err
		}
	}
	m.keys.settle()
	m.accounts.settle()
	m.collecting, m.counts = false, Counts{}
	return nil
}

func readable(hidesNames bool) []string {
	names := []string{"key names", "user and role names, and their permissions", "member names and URLs"}
	if hidesNames {
		names = []string{"the length, order, slashes and shared prefixes of names", "the name root, URL schemes, ports and loopback hosts"}
	}
	return append(names,
		"the length of each value and password, and which values are equal",
		"indexes, terms, revisions, versions, leases, alarms and membership",
		"cluster, member and request IDs, which tell when requests were made")
}

func warnings(counts Counts, sources []*evidence.Source) []string {
	all := []string{}
	if counts.OrderedCompares > 0 {
		all = append(all, "the log has "+text.Count(counts.OrderedCompares, "comparison")+
			" of a value with < or >. The copy does not keep the order of values, so such a transaction may take its other branch when it is replayed")
	}
	if slices.ContainsFunc(sources, func(s *evidence.Source) bool { return s.SeparateWAL }) {
		all = append(all, "the separate WAL is in member/wal of the copy, which needs no --wal-dir")
	}
	return all
}
