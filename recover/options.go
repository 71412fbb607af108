package recover

import (
	"fmt"
	"strings"

	"go.etcd.io/etcd/client/pkg/v3/types"

	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// Options say what to make of the sources. With none, the survivor keeps its
// name, its URLs and every write.
type Options struct {
	// Name is the member's name. If no source says which member it was, it picks
	// an old member, by name or ID, or names a new one.
	Name     string   `json:"name,omitempty"`
	PeerURLs []string `json:"peer_urls,omitempty"`
	// AcceptLoss consents to the plan's Losses.
	AcceptLoss bool `json:"accept_loss,omitempty"`
	// KeepClusterID lists the other members as removed, so that they exit when
	// they next reach this one, even if they are a healthy majority.
	KeepClusterID bool `json:"keep_cluster_id,omitempty"`

	// At most one of these three cuts the history.
	DropUncommitted bool   `json:"drop_uncommitted,omitempty"`
	ToRevision      int64  `json:"to_revision,omitempty"`
	ToIndex         uint64 `json:"to_index,omitempty"`

	// BumpRevision and MarkCompacted go together, as in etcdutl: the revision
	// rises by so much, and all before it count as compacted.
	BumpRevision  uint64 `json:"bump_revision,omitempty"`
	MarkCompacted bool   `json:"mark_compacted,omitempty"`
	// Compact drops the keys' history, and Defrag the free pages. Either clears
	// a NOSPACE alarm.
	Compact bool `json:"compact,omitempty"`
	Defrag  bool `json:"defrag,omitempty"`
	// DropV2 drops user v2 keys and v2 auth.
	DropV2 bool `json:"drop_v2,omitempty"`
}

func wrongOptions(format string, args ...any) error {
	return fmt.Errorf("%w: %s", ErrOptions, fmt.Sprintf(format, args...))
}

// Validate finds what is wrong with the options whatever the sources are.
func (o Options) Validate() error {
	const maxBump = 1 << 61
	switch {
	case o.ToRevision < 0:
		return wrongOptions("--to-revision must be positive")
	case o.ToRevision > 0 && o.ToIndex > 0, o.DropUncommitted && (o.ToRevision > 0 || o.ToIndex > 0):
		return wrongOptions("give only one of --to-revision, --to-index and --drop-uncommitted")
	case (o.BumpRevision > 0) != o.MarkCompacted:
		return wrongOptions("--bump-revision and --mark-compacted go together, as in etcdutl")
	case o.BumpRevision > maxBump:
		return wrongOptions("--bump-revision may be at most 2^61")
	case text.Escape(o.Name) != o.Name || strings.ContainsAny(o.Name, ",="):
		return wrongOptions("--name %s: a name cannot hold a comma, an equals sign or a control character", text.Escape(o.Name))
	}
	_, err := o.peerURLs()
	return err
}

// peerURLs returns the URLs as etcd would store them.
func (o Options) peerURLs() ([]string, error) {
	if len(o.PeerURLs) == 0 {
		return nil, nil
	}
	trimmed := make([]string, len(o.PeerURLs))
	for i, url := range o.PeerURLs {
		trimmed[i] = strings.TrimSuffix(strings.TrimSpace(url), "/")
	}
	urls, err := types.NewURLs(trimmed)
	if err != nil {
		return nil, wrongOptions("--initial-advertise-peer-urls takes URLs such as https://10.0.0.1:2380: %v", err)
	}
	return urls.StringSlice(), nil
}
