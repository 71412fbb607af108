package undelete

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/etcdrescue/etcdrescue/internal/query/keys"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// Cluster is a running cluster that keys are put back into.
type Cluster struct {
	client  *clientv3.Client
	timeout time.Duration
}

// Dial connects as etcdctl does. The caller closes the result.
func Dial(ctx context.Context, spec *clientv3.ConfigSpec) (*Cluster, error) {
	config, err := clientv3.NewClientConfig(spec, zap.NewNop())
	if err != nil {
		return nil, fmt.Errorf("reading the TLS files: %w", err)
	}
	const anySize = 1 << 30 // the server has its own limit
	config.Context, config.Logger, config.MaxCallSendMsgSize = ctx, zap.NewNop(), anySize
	client, err := clientv3.New(*config)
	if err != nil {
		return nil, fmt.Errorf("connecting to %s: %w", text.Escape(strings.Join(spec.Endpoints, ",")), explain(err))
	}
	return &Cluster{client, spec.RequestTimeout}, nil
}

func explain(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return fmt.Errorf("%w; check --endpoints, the TLS flags, and that the cluster has a quorum", err)
	}
	return err
}

// PutIfAbsent writes a key without a lease, and reports whether it was absent.
func (c *Cluster) PutIfAbsent(ctx context.Context, key keys.Name, value []byte) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	reply, err := c.client.Txn(ctx).If(clientv3.Compare(clientv3.CreateRevision(string(key)), "=", 0)).Then(clientv3.OpPut(string(key), string(value))).Commit()
	if err != nil {
		return false, fmt.Errorf("putting %s: %w", key, explain(err))
	}
	return reply.Succeeded, nil
}

// Close ends the connection. Every put has been answered, so no error matters.
func (c *Cluster) Close() { _ = c.client.Close() }
