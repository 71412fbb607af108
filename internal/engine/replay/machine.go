package replay

import (
	"errors"
	"os"
	"path/filepath"
	"time"

	"github.com/coreos/go-semver/semver"
	"go.etcd.io/etcd/client/pkg/v3/types"
	"go.etcd.io/etcd/server/v3/auth"
	"go.etcd.io/etcd/server/v3/etcdserver/api/membership"
	"go.etcd.io/etcd/server/v3/etcdserver/api/v3alarm"
	"go.etcd.io/etcd/server/v3/etcdserver/apply"
	"go.etcd.io/etcd/server/v3/lease"
	"go.etcd.io/etcd/server/v3/storage/backend"
	"go.etcd.io/etcd/server/v3/storage/schema"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/engine/store"
	"github.com/etcdrescue/etcdrescue/internal/etcd/quiet"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// applied are the small buckets that requests change.
var applied = []backend.Bucket{schema.Lease, schema.Alarm, schema.Auth, schema.AuthUsers, schema.AuthRoles}

// machine is etcd's state machine on scratch data.
type machine struct {
	*overlay
	version cluster.Version
	auth    auth.AuthStore
	alarms  *v3alarm.AlarmStore
	applier apply.UberApplier
	// lenient checks neither permissions nor alarms.
	lenient apply.UberApplier
}

func (m *machine) start(base *store.Store, options Options) (err error) {
	log := quiet.Logger()
	m.spool = store.NewSpool(options.Scratch)
	dir, err := options.Scratch.Dir()
	if err != nil {
		return err
	}
	config := backend.DefaultBackendConfig(log)
	// A commit from etcd's timer could fail where no panic can be caught.
	config.BatchInterval = 1000 * time.Hour
	// etcd sorts all uncommitted leases again at each grant, so they must be few.
	config.BatchLimit = 256
	config.Path, config.MmapSize, config.UnsafeNoFsync = filepath.Join(dir, "db"), 0, true
	m.backend = backend.New(config)
	if err := os.RemoveAll(dir); err != nil { // it holds password hashes
		return err
	}
	m.fill(base.Buckets)

	m.lessor = lease.NewLessor(log, m.backend, versioned(m.version), lease.LessorConfig{})
	m.lessor.SetRangeDeleter(func() lease.TxnDelete { return m.Write(nil) })
	for _, k := range m.needs.live {
		if m.needs.leases[k.lease] {
			_ = m.lessor.Attach(lease.LeaseID(k.lease), []lease.LeaseItem{{Key: k.name}}) // etcd too starts without a lost lease
		}
	}
	tokens, tokenErr := auth.NewTokenProvider(log, "", nil, 0)
	const etcdsDefaultCost, lowestCost = 10, 4
	bcryptCost := etcdsDefaultCost
	if options.Preview {
		bcryptCost = lowestCost
	}
	m.auth = auth.NewAuthStore(log, schema.NewAuthBackend(log, m.backend), tokens, bcryptCost)
	m.alarms, err = v3alarm.NewAlarmStore(log, schema.NewAlarmBackend(log, m.backend))
	if err := errors.Join(tokenErr, err); err != nil {
		return err
	}
	settings := apply.ApplierOptions{
		Logger: log, KV: m.overlay, AlarmStore: m.alarms, AuthStore: m.auth, Lessor: m.lessor, Backend: m.backend,
		Cluster: membership.NewCluster(log), RaftStatus: noRaft{}, WarningApplyDuration: time.Hour,
		QuotaBackendBytesCfg: -1, // the write that crosses a quota is applied; only the alarm refuses
	}
	m.applier = apply.NewUberApplier(settings)
	settings.AuthStore, settings.AlarmStore = permitAll{m.auth}, &v3alarm.AlarmStore{}
	m.lenient = apply.NewUberApplier(settings)
	return nil
}

func (m *machine) fill(buckets db.Buckets) {
	tx := m.backend.BatchTx()
	tx.LockOutsideApply()
	for _, bucket := range applied {
		tx.UnsafeCreateBucket(bucket)
		if bucket.ID() == schema.Lease.ID() {
			continue
		}
		for key, value := range buckets[string(bucket.Name())] {
			tx.UnsafePut(bucket, []byte(key), value)
		}
	}
	for id := range m.needs.leases {
		if value, found := buckets[db.LeaseBucket][store.LeaseKey(id)]; found {
			tx.UnsafePut(schema.Lease, []byte(store.LeaseKey(id)), value)
		}
	}
	tx.Unlock()
	m.backend.ForceCommit()
}

// drain writes the scratch buckets back over the base's.
func (m *machine) drain(buckets db.Buckets) (err error) {
	m.backend.ForceCommit()
	for id := range m.needs.leases {
		delete(buckets[db.LeaseBucket], store.LeaseKey(id))
	}
	tx := m.backend.BatchTx()
	tx.LockOutsideApply()
	defer tx.Unlock()
	for _, bucket := range applied {
		name := string(bucket.Name())
		if name != db.LeaseBucket {
			buckets[name] = db.Bucket{}
		}
		err = errors.Join(err, tx.UnsafeForEach(bucket, func(key, value []byte) error {
			buckets[name][string(key)] = append([]byte{}, value...)
			return nil
		}))
	}
	return err
}

// stop ends etcd's goroutines.
func (m *machine) stop() (err error) {
	if m.lessor != nil {
		m.lessor.Stop()
	}
	if m.backend != nil {
		err = m.backend.Close()
	}
	return err
}

type versioned cluster.Version

func (v versioned) Version() *semver.Version { return &semver.Version{Major: 3, Minor: int64(v)} }

// noRaft fills the headers of responses that nobody reads.
type noRaft struct{}

func (noRaft) MemberID() types.ID     { return 0 }
func (noRaft) Leader() types.ID       { return 0 }
func (noRaft) CommittedIndex() uint64 { return 0 }
func (noRaft) AppliedIndex() uint64   { return 0 }
func (noRaft) Term() uint64           { return 0 }

type permitAll struct{ auth.AuthStore }

func (permitAll) IsPutPermitted(*auth.AuthInfo, []byte) error                 { return nil }
func (permitAll) IsRangePermitted(*auth.AuthInfo, []byte, []byte) error       { return nil }
func (permitAll) IsDeleteRangePermitted(*auth.AuthInfo, []byte, []byte) error { return nil }
func (permitAll) IsAdminPermitted(*auth.AuthInfo) error                       { return nil }
