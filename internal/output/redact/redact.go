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

	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/sys/progress"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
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
func Write(ctx context.Context, r *session.Session, options Options) (*Result, error) {
	sources := r.Sources
	out, err := chooseOutput(options.Out, r.Paths())
	if err != nil {
		return nil, err
	}
	m := newMasker()
	l, err := layOut(m, sources)
	if err != nil {
		return nil, err
	}
	if options.Keys {
		m.keys, m.accounts = newKeyOrdering(), newAccountOrdering()
	}
	if m.compared, err = findCompared(ctx, sources); err != nil {
		return nil, err
	}
	if m.hidesNames() || m.compared != nil {
		if err := learnOrders(ctx, m, l); err != nil {
			return nil, err
		}
	}
	if err := out.write(ctx, l); err != nil {
		return nil, err
	}
	return &Result{
		Out: options.Out, Copies: l.copies, Counts: m.counts, Zeroed: l.zeroed, LeftOut: l.leftOut,
		Readable: m.readable(), Warnings: m.warnings(sources),
	}, nil
}

// learnOrders makes a copy to nowhere, since a replacement that keeps order
// depends on all the others.
func learnOrders(ctx context.Context, m *masker, l *layout) error {
	stage := progress.Start(ctx, "collecting names", l.size())
	defer stage.End()
	m.collecting = true
	for _, f := range l.files {
		if _, err := f.write(ctx, stage.Writer()); err != nil {
			return err
		}
	}
	if m.hidesNames() {
		m.keys.settle()
		m.accounts.settle()
	}
	if m.compared != nil {
		m.compared.settle()
	}
	m.collecting, m.counts = false, Counts{}
	return nil
}

func (m *masker) readable() []string {
	all := []string{"key names", "user and role names, and their permissions", "member names, and the hosts and ports of their URLs"}
	if m.hidesNames() {
		all = []string{"the length, order, slashes and shared prefixes of names", "the name root, URL schemes, ports and loopback hosts"}
	}
	all = append(all, "the length of each value and password, and which values are equal")
	if m.compared != nil && !m.compared.isTooLarge() {
		all = append(all, "the order and shared prefixes of "+text.Count(len(m.compared.images), "value")+" that transactions test with < or >")
	}
	return append(all,
		"indexes, terms, revisions, versions, leases, alarms and membership",
		"cluster, member and request IDs, which tell when requests were made")
}

func (m *masker) warnings(sources []*evidence.Source) []string {
	all := []string{}
	if m.compared != nil && m.compared.isTooLarge() {
		all = append(all, "transactions test over "+text.Size(maxCompared)+" of values with < or >. Their order is not kept, so these may take their other branch in the copy")
	}
	if slices.ContainsFunc(sources, func(s *evidence.Source) bool { return s.SeparateWAL }) {
		all = append(all, "the separate WAL is in member/wal of the copy, which needs no --wal-dir")
	}
	return all
}
