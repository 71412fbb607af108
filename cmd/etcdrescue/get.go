package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/api/v3/mvccpb"

	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/kube/clock"
	"github.com/etcdrescue/etcdrescue/internal/kube/objects"
	"github.com/etcdrescue/etcdrescue/internal/query/keys"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

type getFlags struct {
	selectArgs
	revision                                int64
	toTime                                  clock.Flag
	limit                                   uint
	order                                   string
	keysOnly, countOnly, valueOnly, decodes bool
	isHex                                   bool
	// hidesValues means that keysOnly was not asked for.
	hidesValues          bool
	printsTables, isWide bool
}

func (f getFlags) wanted() int {
	switch {
	case f.countOnly:
		return 0
	case f.limit == 0:
		return keys.All
	}
	return int(min(f.limit, math.MaxInt32))
}

// chooseOutput keeps a choice of objects from filling the terminal with protobuf.
func (f *getFlags) chooseOutput(isJSON bool) {
	choosesObjects := f.narrows() || f.labels != ""
	switch {
	case !choosesObjects, isJSON, f.keysOnly, f.countOnly, f.valueOnly, f.decodes:
	case f.encryption.config != nil: // so the values are wanted
		f.decodes = true
	case len(f.objects.Resources) > 0:
		f.printsTables = true
	default:
		f.keysOnly, f.hidesValues = true, true
	}
}

// query returns the sources among the arguments, and the question.
func (f getFlags) query(c *cobra.Command, args []string) (sources []string, query keys.Query, err error) {
	query = keys.Query{Revision: f.revision, Wanted: f.wanted(), KeysOnly: f.keysOnly || f.countOnly}
	if f.revision < 0 {
		return nil, query, usageError(c, "--rev cannot be negative")
	}
	switch strings.ToUpper(f.order) {
	case "", "ASCEND":
	case "DESCEND":
		query.Descending = true
	default:
		return nil, query, usageError(c, "--order must be ASCEND or DESCEND")
	}
	sources, query.Selection, err = f.selection(c, args)
	return sources, query, err
}

func (a *app) getCommand() *cobra.Command {
	var f getFlags
	c := &cobra.Command{
		Use:   "get [SOURCE...] KEY",
		Short: "Print keys and values, as etcdctl get would",
		Long: `Print keys and values as etcd would serve them, with the WAL's tail applied.
With a choice of objects, such as --namespace or -l, KEY may be left out. That
lists their keys. --resource prints kubectl's tables, and --decode the objects.

A revision that compaction has removed is read from the WAL, and from a backup
if you name one as a further source.

Values that are not plain text are escaped. For the bytes as they are, send
--print-value-only to a file or a pipe; as in etcdctl, a newline follows each.`,
		Example: `  etcdrescue get /var/lib/etcd / --prefix --keys-only
  etcdrescue get /var/lib/etcd /registry/pods/default/web --decode
  etcdrescue get /var/lib/etcd -n shop --resource cm --to-time 14:10 --decode
  etcdrescue get backup.db /config --rev 1200 -w json`,
		RunE: func(c *cobra.Command, args []string) error {
			f.chooseOutput(a.format.isJSON)
			sources, query, err := f.query(c, args)
			if err != nil {
				return err
			}
			a.readBackTo(f.revision, f.toTime.Time)
			a.reading.Target.IsOnlyPoint = true
			if f.toTime.IsSet() {
				return a.readKeys(c.Context(), sources, nil, func(t *session.View) error { return a.getAtTime(c, t, query, f) })
			}
			found := query.Range()
			return a.readKeys(c.Context(), sources, found, func(t *session.View) error {
				answer, err := found.Answer(c.Context(), t)
				if err != nil {
					return a.explainRevision(t, err)
				}
				return a.get(c, t, query, answer, f)
			})
		},
	}
	f.addFlags(c)
	c.Flags().Int64Var(&f.revision, "rev", 0, "the keys at this `revision`")
	c.Flags().Var(&f.toTime, "to-time", "the keys at this `time`: "+clock.Forms)
	c.Flags().UintVar(&f.limit, "limit", 0, "print at most this `number` of keys")
	c.Flags().StringVar(&f.order, "order", "", "the `order` of the keys: ASCEND (the default) or DESCEND")
	c.Flags().BoolVar(&f.keysOnly, "keys-only", false, "print no values")
	c.Flags().BoolVar(&f.countOnly, "count-only", false, "print only the number of keys")
	c.Flags().BoolVar(&f.valueOnly, "print-value-only", false, "print no keys")
	c.Flags().BoolVar(&f.isHex, "hex", false, `print each byte as \xNN, which etcdctl txn reads`)
	c.Flags().BoolVar(&f.decodes, "decode", false, "print Kubernetes objects as YAML, or with -w json as JSON")
	c.Flags().BoolVar(&f.isWide, "wide", false, "print the further columns of kubectl's -o wide")
	c.MarkFlagsMutuallyExclusive("rev", "to-time")
	c.MarkFlagsMutuallyExclusive("keys-only", "count-only", "decode")
	c.MarkFlagsMutuallyExclusive("keys-only", "count-only", "print-value-only")
	return c
}

func (a *app) getAtTime(c *cobra.Command, t *session.View, query keys.Query, f getFlags) (err error) {
	query.Revision, err = a.revisionAt(c.Context(), t, f.toTime.Time, f.encryption)
	if err != nil {
		return err
	}
	answer, err := query.Answer(c.Context(), t)
	if err != nil {
		return a.explainRevision(t, err)
	}
	return a.get(c, t, query, answer, f)
}

func (a *app) get(c *cobra.Command, t *session.View, query keys.Query, answer *keys.Answer, f getFlags) (err error) {
	a.note(answer.Notes...)
	if answer.Count == 0 {
		if err := a.hintAtKeys(c.Context(), t, query.Selection); err != nil {
			return err
		}
	} else if f.hidesValues {
		a.note("these are the objects' keys; add --decode to see the objects")
	}
	reply := getReply{getFlags: f, Answer: answer, values: &valueOpener{config: f.encryption.config}}
	identity, missing := t.Sources[0].Identity(), shorten(answer.Missing)
	var partial []string
	switch {
	case f.printsTables:
		err = a.getTables(c.Context(), t, query.Revision, answer, f)
	case f.decodes:
		err = reply.each(c, func(r *db.Record) error {
			object, opaque := objects.Open(f.encryption.config, r.Key, r.Value)
			if object != nil && object.IsPartial {
				partial = append(partial, text.Escape(r.Key))
			}
			return a.object(keys.Name(r.Key), object, opaque)
		})
	case a.format.isJSON:
		err = reply.json(c, a.out, &etcdserverpb.ResponseHeader{
			ClusterId: uint64(identity.ClusterID), MemberId: uint64(identity.MemberID), Revision: answer.Newest, RaftTerm: max(t.Log.Term, t.Base.Term),
		})
	default:
		err = reply.simple(c, a.out)
	}
	if err != nil {
		return err
	}
	if len(partial) > 0 {
		missing = append(missing, "this release does not know every field of "+text.List(partial, 3)+"; --print-value-only gives the whole value")
	}
	return a.incomplete(slices.Concat(missing, reply.values.missing(), f.gaps())...)
}

// getReply prints keys one at a time, since their values may not fit in memory.
type getReply struct {
	getFlags
	*keys.Answer
	values *valueOpener
}

func (g getReply) each(c *cobra.Command, show func(*db.Record) error) error {
	for _, name := range g.Keys {
		r, err := g.Read(c.Context(), name)
		if err != nil {
			return err
		}
		if !g.keysOnly {
			r.Value = g.values.open(r.Key, r.Value)
		}
		if err := errors.Join(show(r), c.Context().Err()); err != nil {
			return err
		}
	}
	return nil
}

func (g getReply) simple(c *cobra.Command, p *printer) error {
	if g.countOnly {
		p.line("%d", g.Count)
	}
	if g.keysOnly {
		for _, name := range g.Keys {
			_, _ = p.WriteString(g.show([]byte(name)) + "\n\n") // etcdctl prints an empty value
		}
		return p.failure()
	}
	return g.each(c, func(r *db.Record) error {
		if !g.valueOnly {
			_, _ = p.WriteString(g.show(r.Key) + "\n")
		}
		switch {
		case g.isHex:
			_, _ = p.WriteString(g.show(r.Value) + "\n")
		case g.valueOnly && !p.toTerminal:
			_, _ = p.Write(r.Value)
			_ = p.WriteByte('\n')
		default:
			p.line("%s", r.Value)
		}
		return p.failure()
	})
}

// show returns a key as plain text, or with --hex any bytes.
func (g getReply) show(data []byte) string {
	if !g.isHex {
		return text.Escape(data)
	}
	var escaped []byte
	for _, b := range data {
		escaped = fmt.Appendf(escaped, `\x%02x`, b)
	}
	return string(escaped)
}

// json prints what etcdctl makes of a RangeResponse.
func (g getReply) json(c *cobra.Command, p *printer, header *etcdserverpb.ResponseHeader) error {
	encoded, err := json.Marshal(header)
	if err != nil {
		return err
	}
	_, _ = p.WriteString(`{"header":` + string(encoded))
	separator := `,"kvs":[`
	err = g.each(c, func(r *db.Record) error {
		kv := &mvccpb.KeyValue{Key: r.Key, CreateRevision: r.CreateRevision, ModRevision: r.Main, Version: r.Version, Lease: r.Lease}
		if !g.keysOnly {
			kv.Value = r.Value
		}
		encoded, err := json.Marshal(kv)
		_, _ = p.WriteString(separator)
		_, _ = p.Write(encoded)
		separator = ","
		return errors.Join(err, p.failure())
	})
	if err != nil {
		return err
	}
	if len(g.Keys) > 0 {
		_ = p.WriteByte(']')
	}
	if !g.countOnly && len(g.Keys) < g.Count {
		_, _ = p.WriteString(`,"more":true`)
	}
	if g.Count > 0 {
		_, _ = fmt.Fprintf(p, `,"count":%d`, g.Count)
	}
	p.line("}")
	return p.failure()
}

// object prints a YAML document or a line of JSON. In YAML, a value that gives no
// object is a comment, so that kubectl can apply the rest.
func (a *app) object(key keys.Name, object *objects.Object, opaque *objects.Opaque) error {
	switch {
	case object == nil && a.format.isJSON:
		return a.out.jsonLines().Encode(struct {
			Key    keys.Name       `json:"key"`
			Opaque *objects.Opaque `json:"undecoded"`
		}{key, opaque})
	case object == nil:
		a.out.line("---\n# %s\n# %s", key, opaque)
		return a.out.failure()
	case a.format.isJSON:
		return a.out.jsonLines().Encode(object)
	}
	document, err := object.YAML()
	a.out.line("---\n# %s", key)
	if object.IsPartial {
		a.out.line("# INCOMPLETE: fields that this release does not know are left out")
	}
	_, _ = a.out.Write(document)
	return errors.Join(err, a.out.failure())
}
