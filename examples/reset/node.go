package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/embed"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.uber.org/zap"
)

// node is one embedded etcd. It listens only for its peers.
type node struct {
	config *embed.Config
	etcd   *embed.Etcd
}

func newNode(root, name string) (*node, error) {
	probe, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return nil, err
	}
	peer := []url.URL{{Scheme: "http", Host: probe.Addr().String()}}
	config := embed.NewConfig()
	config.Name, config.Dir = name, filepath.Join(root, name)
	config.ListenPeerUrls, config.AdvertisePeerUrls, config.ListenClientUrls = peer, peer, nil
	config.InitialCluster = config.InitialClusterFromName(name)
	config.ZapLoggerBuilder = embed.NewZapLoggerBuilder(zap.NewNop())
	return &node{config: config}, probe.Close()
}

func (n *node) start(ctx context.Context) (err error) {
	if n.etcd, err = embed.StartEtcd(n.config); err != nil {
		return err
	}
	select {
	case <-n.etcd.Server.ReadyNotify():
		return nil
	case <-ctx.Done():
		return fmt.Errorf("starting %s: %w", n.config.Name, ctx.Err())
	}
}

func (n *node) stop() {
	if n.etcd != nil {
		n.etcd.Close()
		n.etcd = nil
	}
}

// join starts the node as a learner of a cluster of one, and promotes it.
func (n *node) join(ctx context.Context, leader *node) error {
	member := membership.NewMemberAsLearner(n.config.Name, n.config.AdvertisePeerUrls, "", new(time.Now()))
	if _, err := leader.etcd.Server.AddMember(ctx, *member); err != nil {
		return err
	}
	n.config.InitialCluster += "," + leader.config.InitialCluster
	n.config.ClusterState = embed.ClusterStateFlagExisting
	if err := n.start(ctx); err != nil {
		return err
	}
	for { // a learner is refused until it has caught up
		if _, err := leader.etcd.Server.PromoteMember(ctx, uint64(member.ID)); err == nil || ctx.Err() != nil {
			return err
		}
		time.Sleep(100 * time.Millisecond)
	}
}

func (n *node) put(ctx context.Context, key, value string) error {
	_, err := n.etcd.Server.Put(ctx, &pb.PutRequest{Key: []byte(key), Value: []byte(value)})
	return err
}

func (n *node) get(ctx context.Context, key string) (string, error) {
	response, err := n.etcd.Server.Range(ctx, &pb.RangeRequest{Key: []byte(key)})
	if err != nil {
		return "", err
	}
	if len(response.Kvs) == 0 {
		return "", errors.New("no key " + key)
	}
	return string(response.Kvs[0].Value), nil
}
