package cascade

import (
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/etcdrescue/etcdrescue/internal/format/kubevalue"
	"github.com/etcdrescue/etcdrescue/internal/sys/wire"
)

// scaling is what decides which of a StatefulSet's claims Kubernetes deletes.
type scaling struct {
	// end is the first ordinal that has no Pod.
	end int
	// deletesClaims is the retention policy whenScaled: Delete.
	deletesClaims bool
}

func readScaling(value []byte) scaling {
	if object := protobufObject(value); object != nil {
		const replicas, retention, ordinals, whenScaled, start = 1, 10, 11, 2, 1
		spec := wire.Find(object, objectSpec)
		end := wire.Number(spec, replicas) + wire.Number(wire.Find(spec, ordinals), start)
		return scaling{int(end), textField(spec, retention, whenScaled) == deletePolicy}
	}
	spec := kubevalue.Unmarshal[struct {
		Spec struct {
			Replicas                             int
			Ordinals                             struct{ Start int }
			PersistentVolumeClaimRetentionPolicy struct{ WhenScaled string }
		}
	}](value).Spec
	return scaling{spec.Replicas + spec.Ordinals.Start, spec.PersistentVolumeClaimRetentionPolicy.WhenScaled == deletePolicy}
}

// mayDeleteClaims reports whether o is a StatefulSet that is to get fewer replicas, or may be.
func (o *Object) mayDeleteClaims(now State) bool {
	return o.Change == Changed && o.scaling.end < now.scaling.end && (o.scaling.deletesClaims || now.scaling.deletesClaims)
}

// erasedByScaling returns a volume that Kubernetes would erase when a StatefulSet is changed back, or "".
func (d *decider) erasedByScaling(o *Object, now State) string {
	if !o.mayDeleteClaims(now) {
		return ""
	}
	reverted := d.Reader.Read([]byte(o.Key), d.Reverted(o, now)).scaling
	if !reverted.deletesClaims {
		return ""
	}
	ties := d.presentTies()
	for _, key := range slices.Sorted(maps.Keys(d.present)) {
		if !o.hasClaim(key, reverted.end, now.scaling.end) {
			continue
		}
		if volume := ties.volumeErasedWith(key, d.present[key]); volume != "" {
			return volume
		}
	}
	return ""
}

// hasClaim reports whether a key is that of a StatefulSet's claim, with an ordinal from first up to end.
func (o *Object) hasClaim(key string, first, end int) bool {
	// A claim's name is TEMPLATE-SET-ORDINAL.
	dash := strings.LastIndexByte(key, '-')
	if !strings.HasSuffix(key[:dash+1], "-"+o.name+"-") || !strings.HasPrefix(key, o.Path.Beside(claimResource+"/"+o.namespace+"/")) {
		return false
	}
	ordinal, err := strconv.Atoi(key[dash+1:])
	return err == nil && first <= ordinal && ordinal < end
}

// addClaimsLostByScaling adds those of the candidates that Kubernetes deletes after a change to a StatefulSet.
func (s *Set) addClaimsLostByScaling(changed *Object, candidates []*Object) {
	after := changed.After.scaling
	if changed.Change != Changed || !after.deletesClaims {
		return
	}
	for _, o := range candidates {
		if changed.hasClaim(o.Key, after.end, changed.scaling.end) {
			s.members[o], o.IsIncidental = true, false
		}
	}
}
