package replay

import (
	"errors"
	"slices"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	"go.etcd.io/etcd/server/v3/auth"
	etcderrors "go.etcd.io/etcd/server/v3/etcdserver/errors"
	"go.etcd.io/etcd/server/v3/storage/mvcc"

	"github.com/etcdrescue/etcdrescue/internal/etcd/release"
)

// olderRules knows where earlier releases accept what 3.7 refuses. The patch
// level is not on disk, so each line gets the rule of its tested release: 3.4
// that of 3.4.13, and later lines that of 3.7.
func (m *machine) olderRules(r *pb.InternalRaftRequest, refusal error) (caveat string, accept bool) {
	txn := r.Txn
	switch {
	case refusal == nil:
		return "", false
	case r.AuthRoleGrantPermission != nil && errors.Is(refusal, auth.ErrInvalidAuthMgmt) && release.MayGrantEmptyRanges(m.version):
		return "taken as refused; early 3.4 and 3.5 releases grant a permission on an empty range", false
	case txn == nil:
		return "", false
	case errors.Is(refusal, mvcc.ErrCompacted) || errors.Is(refusal, mvcc.ErrFutureRev):
		if release.MayCheckTxnsLoosely(m.version) {
			return "taken as refused for a read at a revision out of reach; in older releases only the member that was asked refuses it", false
		}
		return "", false
	case !release.MayCheckTxnsLoosely(m.version) || !m.permitsTopLevel(r):
		return "", false
	}
	switch noSpace := len(m.alarms.Get(pb.AlarmType_NOSPACE)) > 0; {
	case len(m.alarms.Get(pb.AlarmType_CORRUPT)) > 0, noSpace && slices.ContainsFunc(slices.Concat(txn.Success, txn.Failure), isPut):
		return "", false
	case errors.Is(refusal, etcderrors.ErrNoSpace):
		caveat = "a put in a nested transaction under a NOSPACE alarm"
	case errors.Is(refusal, auth.ErrPermissionDenied), errors.Is(refusal, auth.ErrAuthOldRevision), errors.Is(refusal, auth.ErrUserEmpty):
		caveat = "a transaction whose lease, previous value or nested part the user may not touch"
	default:
		return "", false
	}
	if release.ChecksOnlyTopOfTxns(m.version) {
		return caveat + ": taken as accepted, as 3.4.13 does; late 3.4 releases may refuse it", true
	}
	return caveat + ": taken as refused; early releases of " + m.version.String() + " accept it", false
}

func isPut(op *pb.RequestOp) bool { return op.GetRequestPut() != nil }

// permitsTopLevel is all that 3.4.13 checks of a transaction.
func (m *machine) permitsTopLevel(r *pb.InternalRaftRequest) bool {
	who := &auth.AuthInfo{Username: r.Header.GetUsername(), Revision: r.Header.GetAuthRevision()}
	var refusal error
	for _, c := range r.Txn.Compare {
		refusal = errors.Join(refusal, m.auth.IsRangePermitted(who, c.Key, c.RangeEnd))
	}
	for _, op := range slices.Concat(r.Txn.Success, r.Txn.Failure) {
		if get := op.GetRequestRange(); get != nil {
			refusal = errors.Join(refusal, m.auth.IsRangePermitted(who, get.Key, get.RangeEnd))
		} else if put := op.GetRequestPut(); put != nil {
			refusal = errors.Join(refusal, m.auth.IsPutPermitted(who, put.Key))
		} else if del := op.GetRequestDeleteRange(); del != nil {
			refusal = errors.Join(refusal, m.auth.IsDeleteRangePermitted(who, del.Key, del.RangeEnd))
			if del.PrevKv {
				refusal = errors.Join(refusal, m.auth.IsRangePermitted(who, del.Key, del.RangeEnd))
			}
		}
	}
	return refusal == nil
}
