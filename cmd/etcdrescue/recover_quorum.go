package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/input/quorum"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
	etcdrecover "github.com/etcdrescue/etcdrescue/recover"
)

// errQuorumAlive refuses a recovery that would put a second cluster beside a working one.
var errQuorumAlive = errors.New("refused, because a quorum is alive")

// askEndpoints contacts nobody without --endpoints. The report is then empty.
func askEndpoints(ctx context.Context, spec *clientv3.ConfigSpec) (*quorum.Report, error) {
	if len(spec.Endpoints) == 0 {
		return &quorum.Report{}, nil
	}
	report, err := quorum.Ask(ctx, spec)
	if errors.Is(err, quorum.ErrLogin) { // only a cluster with a quorum gets as far as a login
		return nil, fmt.Errorf("%w: %w. Nothing was written", errQuorumAlive, err)
	}
	if err != nil {
		return nil, fmt.Errorf("%w\nThat does not show that the quorum is lost. If every member is stopped, leave out --endpoints", err)
	}
	return report, nil
}

// sayNoLeader tells what the endpoints said, if none has a quorum.
func (a *app) sayNoLeader(report *quorum.Report, plan *etcdrecover.Plan) {
	if len(report.Answers) == 0 {
		return
	}
	state, answer := report.Of(0)
	if state != quorum.Lost {
		return
	}
	var stopped []cluster.ID
	for _, s := range plan.Sources {
		stopped = append(stopped, s.MemberID)
	}
	a.say(strings.TrimSpace(report.Describe(0) + " " + report.Doubt(cluster.Roster{Members: answer.Members}, stopped)))
}

// refuseBeside allows only the quorum of the whole cluster that is being built, if
// any: its last member may come after the others have started. A cluster that is not
// the sources' counts too, since it is most often an earlier recovery of them.
func refuseBeside(report *quorum.Report, building cluster.ID) error {
	for _, answer := range report.Answers {
		if answer.HasQuorum && (building == 0 || answer.ClusterID != building) {
			return fmt.Errorf("%w: %s serves cluster %s at revision %d. A recovery would make a second cluster beside it. Nothing was written. "+
				"Run \"etcdrescue doctor\" with the same sources and --endpoints for the cure that fits",
				errQuorumAlive, text.Escape(answer.URL), answer.ClusterID, answer.Revision)
		}
	}
	return nil
}
