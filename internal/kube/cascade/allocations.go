package cascade

import (
	"math/big"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/etcdrescue/etcdrescue/internal/format/kubevalue"
	"github.com/etcdrescue/etcdrescue/internal/sys/wire"
)

// Allocations are node ports and cluster IPs. No two Services may have the same one.
//
// The API server hands them out from a bitmap for each range, which it keeps in etcd.
// Since 1.33, IPAddress objects take the place of the bitmaps for cluster IPs.
type Allocations struct {
	Ports []int
	IPs   []string
}

// rangeNames are the keys of the bitmaps, after a cluster's prefix.
var rangeNames = []string{"ranges/servicenodeports", "ranges/serviceips", "ranges/secondaryserviceips"}

func (a *Allocations) add(more Allocations) {
	a.Ports, a.IPs = append(a.Ports, more.Ports...), append(a.IPs, more.IPs...)
}

func readAllocations(value []byte) (a Allocations) {
	if object := protobufObject(value); object != nil {
		const ports, clusterIP, healthCheckPort, clusterIPs, nodePort = 1, 3, 12, 18, 5
		for c := wire.Fields(wire.Find(object, objectSpec)); c.Next(); {
			switch c.Num {
			case clusterIP, clusterIPs:
				a.IPs = append(a.IPs, string(c.Bytes))
			case healthCheckPort:
				a.Ports = append(a.Ports, int(c.Int))
			case ports:
				a.Ports = append(a.Ports, int(wire.Number(c.Bytes, nodePort)))
			}
		}
	} else {
		spec := kubevalue.Unmarshal[struct {
			Spec struct {
				ClusterIP           string
				ClusterIPs          []string
				HealthCheckNodePort int
				Ports               []struct{ NodePort int }
			}
		}](value).Spec
		a = Allocations{Ports: []int{spec.HealthCheckNodePort}, IPs: append(spec.ClusterIPs, spec.ClusterIP)}
		for _, port := range spec.Ports {
			a.Ports = append(a.Ports, port.NodePort)
		}
	}
	a.Ports = slices.DeleteFunc(a.Ports, func(port int) bool { return port == 0 })
	a.IPs = slices.DeleteFunc(a.IPs, func(ip string) bool { return ip == "" || ip == "None" })
	return a
}

// holders has the key of the Service that has each port and IP.
type holders struct {
	ofPort map[int]string
	ofIP   map[string]string
}

func holdersIn(present Present) holders {
	h := holders{map[int]string{}, map[string]string{}}
	for key, now := range present {
		h.add(key, now.allocations)
	}
	return h
}

func (h holders) add(key string, a Allocations) {
	for _, port := range a.Ports {
		h.ofPort[port] = key
	}
	for _, ip := range a.IPs {
		h.ofIP[ip] = key
	}
}

// Wanted returns the allocations of the Services that are about to be written.
func (s *Set) Wanted(outcomes Outcomes) (wanted Allocations) {
	for _, o := range s.Objects {
		if outcomes[o].IsPlanned() && outcomes[o] != Surplus {
			wanted.add(o.allocations)
		}
	}
	return wanted
}

// Freed returns the allocations that the Set's Services had earlier, and that no Service has now.
func (s *Set) Freed(earlier, now Present) (freed Allocations) {
	for _, o := range s.Objects {
		freed.add(earlier[o.Key].allocations)
	}
	h := holdersIn(now)
	freed.Ports = slices.DeleteFunc(freed.Ports, func(port int) bool { return h.ofPort[port] != "" })
	freed.IPs = slices.DeleteFunc(freed.IPs, func(ip string) bool { return h.ofIP[ip] != "" })
	return freed
}

// RangeKeys returns the keys of the bitmaps, if the Set has a Service.
func (s *Set) RangeKeys() (keys []string) {
	for _, o := range s.Objects {
		if o.resource != "services" {
			continue
		}
		for _, name := range rangeNames {
			keys = append(keys, o.Path.Beside(name))
		}
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// Mark returns a stored RangeAllocation in which the allocations are taken, or free.
// It returns nil if that changes nothing.
func (a Allocations) Mark(value []byte, isTaken bool) []byte {
	const rangeField, dataField = 2, 3
	object := protobufObject(value)
	before := new(big.Int).SetBytes(wire.Find(object, dataField))
	after := new(big.Int).Set(before)
	var bit uint
	if isTaken {
		bit = 1
	}
	for _, offset := range a.offsetsIn(textField(object, rangeField)) {
		after.SetBit(after, offset, bit)
	}
	if after.Cmp(before) == 0 {
		return nil
	}
	return kubevalue.WithObject(value, wire.WithField(object, dataField, after.Bytes()))
}

// offsetsIn takes a range such as "30000-32767" or "10.96.0.0/12".
func (a Allocations) offsetsIn(span string) (offsets []int) {
	if network, err := netip.ParsePrefix(span); err == nil {
		const mostBits = 20 // the API server allows no larger range
		base := new(big.Int).SetBytes(network.Masked().Addr().AsSlice())
		for _, text := range a.IPs {
			ip, _ := netip.ParseAddr(text) // no network holds the zero address
			distance := new(big.Int).Sub(new(big.Int).SetBytes(ip.AsSlice()), base)
			if network.Contains(ip) && distance.Sign() > 0 && distance.BitLen() <= mostBits {
				offsets = append(offsets, int(distance.Int64())-1) // the network's own address has no bit
			}
		}
		return offsets
	}
	from, to, _ := strings.Cut(span, "-")
	first, _ := strconv.Atoi(from) // a range that does not parse holds no port
	last, _ := strconv.Atoi(to)
	for _, port := range a.Ports {
		if first <= port && port <= last {
			offsets = append(offsets, port-first)
		}
	}
	return offsets
}
