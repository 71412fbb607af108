package revert

import (
	"context"
	"math"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/kube/cascade"
	"github.com/etcdrescue/etcdrescue/internal/kube/intent"
	"github.com/etcdrescue/etcdrescue/internal/query/keys"
)

// blamePrunings gives to the accident the fields that custom resources have lost to a changed CRD.
// The API server drops what the schema lacks with an object's next write, even one of the status,
// and so also after the window. It notes the last such write of each key in prunedUntil.
func (p *period) blamePrunings(ctx context.Context) error {
	spells := p.schemaSpells()
	if len(spells) == 0 {
		return nil
	}
	p.prunedUntil = map[keys.Name]int64{}
	for name, changes := range p.changes {
		path, _ := p.objects.Prefixes.Parse([]byte(name))
		during, isAffected := spells[resourceOf(path)]
		if !isAffected {
			continue
		}
		for i := countUpTo(changes, during.from); i < countUpTo(changes, during.until); i++ {
			c := &changes[i]
			if c.at > p.last && (c.author == intent.Person || c.ends) {
				break // from here on, the object is as somebody wanted it
			}
			isPruning, err := p.isPruning(ctx, name, i)
			if err != nil {
				return err
			}
			if isPruning {
				c.author, p.prunedUntil[name] = intent.Person, c.at
			}
		}
	}
	return nil
}

// spell is the places between which a CRD was as the accident wrote it.
type spell struct{ from, until int64 }

// schemaSpells has one for each CRD that the accident has changed, by its name.
func (p *period) schemaSpells() map[string]spell {
	spells := map[string]spell{}
	for name, changes := range p.changes {
		root, _ := p.objects.RootOf([]byte(name))
		if _, isChosen := p.isChosen(name); root.Kind != cascade.CRD || !isChosen {
			continue
		}
		first := slices.IndexFunc(changes, func(c change) bool { return p.holds(c) && p.isAccident(c) })
		if first < 0 || changes[first].begins || changes[first].ends {
			continue
		}
		during := spell{changes[first].at, math.MaxInt64}
		if next := slices.IndexFunc(changes, func(c change) bool { return c.at > p.last && c.author == intent.Person }); next >= 0 {
			during.until = changes[next].at
		}
		spells[root.Name] = during
	}
	return spells
}

// isPruning reports whether a key's nth change is a controller's write that has cost it a field.
func (p *period) isPruning(ctx context.Context, name keys.Name, n int) (bool, error) {
	c := p.changes[name][n]
	if c.author != intent.Controller || c.begins || c.ends || c.origin == "" {
		return false, nil
	}
	earlier, err := p.valueBefore(ctx, name, n)
	if err != nil || earlier.Origin == "" {
		return false, err
	}
	before, err := p.valueOf(ctx, &earlier)
	if err != nil {
		return false, err
	}
	before = slices.Clone(p.objects.Plain([]byte(name), before))
	after, err := p.read(ctx, c.place)
	return err == nil && intent.LosesField(before, p.objects.Plain([]byte(name), after)), err
}
