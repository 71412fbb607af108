package main

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/kballard/go-shellquote"
	clientv3 "go.etcd.io/etcd/client/v3"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/fixtures"
)

type revertReport struct {
	Objects  []struct{ Key, Outcome string }
	UndoFile string `json:"undo_file"`
}

// expectOutcomes takes the keys without their prefix.
func expectOutcomes(o outcome, want map[string]string) {
	o.t.Helper()
	got := map[string]string{}
	for _, object := range decodeJSON[revertReport](o).Objects {
		got[strings.TrimPrefix(object.Key, "/registry/")] = object.Outcome
	}
	if !maps.Equal(got, want) {
		o.t.Errorf("%q:\n got %v\nwant %v", o.args, got, want)
	}
}

func writeTo(t *testing.T, s *fixtures.Server, args ...string) outcome {
	t.Helper()
	return execute(t, slices.Concat([]string{"revert"}, args, []string{
		"--undo-file", filepath.Join(t.TempDir(), "undo"), "--endpoints", s.ClientURL, "--dial-timeout=90s", "--command-timeout=90s",
	})...)
}

func revisionOf(s *fixtures.Server) int64 { return s.Do(clientv3.OpGet("any")).Get().Header.Revision }

// during returns the arguments that select what an accident does to a running member.
func during(s *fixtures.Server, accident func()) []string {
	from := revisionOf(s)
	accident()
	return []string{s.Dir, "--live", "--from-revision", decimal(from), "--to-revision", decimal(revisionOf(s)), "-w", "json"}
}

func TestRevertListsBothAccidentsWithCommandsThatWork(t *testing.T) {
	t.Parallel()
	k := fixtures.UnpackKube(t)
	for _, sources := range [][]string{{k.Dir}, {defragmented(t, k.Compacted), k.Backup}, {k.Compacted}} {
		listed := decodeJSON[struct{ Bursts []listedBurst }](execute(t, append([]string{"revert", "-w", "json"}, sources...)...).exits(exitDone))
		i := slices.IndexFunc(listed.Bursts, func(b listedBurst) bool { return b.Deleted > 30 })
		if i < 0 {
			t.Fatalf("%q: the namespace is not among %+v", sources, listed)
		}
		words, err := shellquote.Split(listed.Bursts[i].Command)
		fixtures.Check(t, err)
		execute(t, append(words[1:], "-w", "json")...).says("/registry/namespaces/shop", "/registry/pods/shop/db-0").omits("/events/", "/leases/", "s3cret")
	}
	execute(t, "revert", k.Dir, "-n", "blog", "--resource", "cm").exits(exitDone).says("configmaps", "--namespace blog --resource cm --from-revision").omits("shop")
	execute(t, "doctor", k.Compacted).says("revert-reach", "revert "+k.Compacted)
	page := filepath.Join(t.TempDir(), "report.html")
	execute(t, "report", k.Dir, "--out", page).exits(exitDone)
	outcome{t, nil, string(fixtures.Read(t, page)), "", 0}.says("What people changed", `class="deletion"`, "--from-revision").omits("ZgotmplZ")
}

func TestRevertOfTwoCascadesGivesTheBytesFromBefore(t *testing.T) {
	t.Parallel()
	k := fixtures.UnpackKube(t)
	for name, sources := range map[string][]string{"history": {k.Dir}, "backup and WAL": {defragmented(t, k.Compacted), k.Backup}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := fixtures.NewServer(t, cluster.V36, "a")
			fixtures.CopyTo(t, k.Dir, s.Dir)
			was, want := valuesAt(s.Start(), "/registry/", 0), valuesAt(s, "/registry/", k.BeforeNamespace.Revision)
			args := slices.Concat(sources, []string{"--from-revision", decimal(k.BeforeNamespace.Revision), "--encryption-config", k.EncryptionConfig, "-w", "json"})
			report := decodeJSON[revertReport](writeTo(t, s, args...).exits(exitDone))
			got := valuesAt(s, "/registry/", 0)
			for key := range want {
				isKubernetesOwn := strings.HasPrefix(key, "/registry/events/") || strings.HasSuffix(key, "/apiservices/v1.example.com")
				if was[key] == "" && !isKubernetesOwn && got[key] != want[key] {
					t.Errorf("%s differs", key)
				}
			}
			const settings = "/registry/configmaps/blog/settings"
			if got[settings] != want[settings] || was[settings] == want[settings] {
				t.Errorf("the changed object is %q", got[settings])
			}
			revision := revisionOf(s)
			writeTo(t, s, args...).exits(exitDone).says("Reverted 0 of")
			if revisionOf(s) != revision {
				t.Error("the second run has written")
			}

			writeTo(t, s, "--undo", report.UndoFile, "--encryption-config", k.EncryptionConfig).exits(exitDone)
			if got := valuesAt(s, "/registry/", 0); !maps.Equal(got, was) {
				t.Errorf("after the undo, there are %d keys and not the %d from before", len(got), len(was))
			}
		})
	}
}

func TestRevertSaysWhatItsSourcesLack(t *testing.T) {
	t.Parallel()
	k := fixtures.UnpackKube(t)
	bare, from := defragmented(t, k.Compacted), decimal(k.BeforeNamespace.Revision)
	execute(t, "revert", bare, "--from-revision", from).exits(exitFound).says("no value from before the accident", "Name a backup")
	execute(t, "revert", bare, "--from-revision", "2").exits(exitFound).says("begins before the sources show every change")
	execute(t, "revert", k.Dir, "--from-revision", from, "-l", "app=web").exits(exitFound).says("Add --encryption-config")
	execute(t, "revert", k.Dir, "--from-revision", from, "-l", "app!=db", "--resource", "deploy").exits(exitDone)
	execute(t, "revert", k.Dir, "--from-revision", from, "-n", "none").exits(exitFailed).says("no change by a person")
	execute(t, "revert", k.Dir, "--from-revision", "99999").exits(exitFailed).says("future revision")
	execute(t, "revert", k.Dir, "--endpoints", "http://127.0.0.1:1").exits(exitFailed).says("say where the accident begins")
	execute(t, "revert", k.Dir, "--from-revision", from, "-n", "shop,").exits(exitFailed).says("empty name")
	execute(t, "revert", k.Dir, "--from-revision", from, "-l", "a in b").exits(exitFailed).says("no label selector")
	execute(t, "revert", packedDir()).exits(exitFailed).says("give KEY --prefix")
	execute(t, "revert", "--undo", k.EncryptionConfig).exits(exitFailed).says("no file that revert has saved")

	secret := []string{"revert", k.Dir, "--from-revision", from, "--name", "secrets/db", "--encryption-config", k.EncryptionConfig}
	const password = "czNjcmV0LW9mLXNob3A="
	execute(t, append(secret, "--diff")...).exits(exitDone).says("data.password", "/registry/namespaces/shop").omits(password, "s3cret", "/pods/")
	execute(t, append(secret, "--show-secrets")...).exits(exitDone).says(password)
}

func TestQueriesTakeTheSelectorsOfRevert(t *testing.T) {
	t.Parallel()
	k := fixtures.UnpackKube(t)
	from, to := decimal(k.BeforeNamespace.Revision), decimal(k.BeforeCRD.Revision)
	ask := func(args ...string) outcome {
		return execute(t, append(args, k.Dir, "--encryption-config", k.EncryptionConfig)...).exits(exitDone)
	}
	ask("get", "--keys-only", "-l", "app=web", "--rev", from, "-n", "shop,blog").says("/pods/shop/web-", "/pods/blog/web-").omits("db-0")
	ask("get", "--keys-only", "--name", "cm/s*", "--exclude-namespace", "shop", "--rev", from).says("blog/settings").omits("shop", "secrets")
	ask("diff", "--from-revision", from, "--to-revision", to, "--exclude", "secrets/*").says("deleted /registry/namespaces/shop").omits("/secrets/", "/blog/")
	ask("diff", "--from-revision", from, "-l", "app=db").says("deleted /registry/pods/shop/db-0").omits("/web-")
	ask("diff", "--from-revision", from).says("/leases/", "/persistentvolumes/shop-data")
	ask("diff", "--from-revision", from, "--hide-status").says("/configmaps/blog/settings").omits("/leases/", "/events/", "/persistentvolumes/")
	ask("history", "--resource", "pv", "--from-revision", from).says("shop-data")
	ask("history", "--resource", "pv", "--from-revision", from, "--hide-status").omits("shop-data")
	ask("history", "--resource", "cm", "--field-manager", "kubectl-client-side-apply", "--to-revision", from).says("shop/settings").omits("kube-root-ca")
}

// object is one that a manager wrote at some minute. more adds to its metadata, and rest to the object.
func object(uid, manager string, minute int, more, rest string) string {
	return fmt.Sprintf(`{"apiVersion":"v1","kind":"Any","metadata":{"generation":1,"managedFields":[{"manager":%q,"time":"2026-03-01T14:%02d:00Z"}]%s,"uid":%q}%s}`,
		manager, minute, more, uid, rest)
}

func TestRevertDestroysNothingThatIsNotTheAccidents(t *testing.T) {
	t.Parallel()
	s := apiServer{fixtures.Start(t, cluster.V36), "/registry/"}
	volume := func(name, claimUID, policy string) {
		s.put("persistentvolumes/"+name, object(name, "csi-provisioner", 1, "", fmt.Sprintf(
			`,"spec":{"claimRef":{"namespace":"shop","name":%q,"uid":%q},"persistentVolumeReclaimPolicy":%q},"status":{"phase":"Bound"}`, name, claimUID, policy)))
	}
	create := func(key, uid, more string) { s.put(key, object(uid, "argocd-controller", 2, more, "")) }
	create("namespaces/shop", "shop", "")
	create("persistentvolumeclaims/shop/remade", "old", "")
	create("configmaps/shop/late", "late", "")
	scaleSet := func(name string, replicas int) {
		s.put("statefulsets/shop/"+name, object(name, "kubectl", replicas, "",
			fmt.Sprintf(`,"spec":{"replicas":%d,"persistentVolumeClaimRetentionPolicy":{"whenScaled":"Delete"}}`, replicas)))
	}
	addReplica := func(set string, ordinal int, policy string) {
		scaleSet(set, ordinal+1)
		claim := fmt.Sprintf("data-%s-%d", set, ordinal)
		s.put("persistentvolumeclaims/shop/"+claim, object(claim, "kube-controller-manager", 2, "", ""))
		volume(claim, claim, policy)
	}
	addReplica("db", 0, "Retain")
	addReplica("cache", 0, "Delete")
	s.put("deployments/shop/scaled", object("scaled", "kubectl", 1, "", `,"spec":{"image":"good","replicas":1}`))
	args := during(s.Server, func() {
		for _, name := range []string{"erased", "kept"} {
			create("persistentvolumeclaims/shop/"+name, name, "")
		}
		volume("erased", "erased", "Delete")
		volume("kept", "kept", "Retain")
		addReplica("db", 1, "Delete")
		addReplica("cache", 1, "Retain")
		s.remove("persistentvolumeclaims/shop/remade", "configmaps/shop/late")
		create("persistentvolumeclaims/shop/remade", "new", "")
		volume("remade", "new", "Delete")
		create("configmaps/shop/owner", "owner", "")
		create("configmaps/shop/edited", "edited", "")
		for _, name := range []string{"empty", "used"} {
			create("namespaces/"+name, name, "")
			s.put("configmaps/"+name+"/kube-root-ca.crt", object("ca-"+name, "kube-controller-manager", 2, "", ""))
		}
		s.put("deployments/shop/scaled", object("scaled", "kubectl", 2, "", `,"spec":{"image":"bad","replicas":1}`))
	})
	create("configmaps/used/later", "later", "")
	create("configmaps/shop/child", "child", `,"ownerReferences":[{"uid":"owner"}]`)
	create("configmaps/shop/late", "later-still", "")
	s.put("configmaps/shop/edited", object("edited", "kubectl-edit", 3, "", `,"data":{"a":"b"}`))
	autoscaled := object("scaled", "kubectl", 2, "", `,"spec":{"image":"bad","replicas":7},"status":{"ready":7}`)
	s.put("deployments/shop/scaled", strings.Replace(autoscaled, `[{`, `[{"manager":"kube-controller-manager","subresource":"scale"},{`, 1))

	expectOutcomes(writeTo(t, s.Server, args...).exits(exitFound).says("Argo CD manages"), map[string]string{
		"persistentvolumeclaims/shop/erased": "volume-at-risk", "persistentvolumeclaims/shop/kept": "withdrawn",
		"persistentvolumeclaims/shop/remade": "volume-at-risk",
		"configmaps/shop/owner":              "holds-later", "configmaps/shop/edited": "conflict", "configmaps/shop/late": "conflict",
		"namespaces/empty": "withdrawn", "configmaps/empty/kube-root-ca.crt": "withdrawn",
		"namespaces/used": "holds-later", "configmaps/used/kube-root-ca.crt": "left-to-controller",
		"deployments/shop/scaled": "changed-back", "statefulsets/shop/db": "volume-at-risk", "statefulsets/shop/cache": "changed-back",
	})
	got := valuesAt(s.Server, "/registry/deployments/", 0)["/registry/deployments/shop/scaled"]
	if !strings.Contains(got, `"generation":2`) || !strings.HasSuffix(got, `"spec":{"image":"good","replicas":7},"status":{"ready":7}}`) {
		t.Errorf("the Deployment is %s", got)
	}
}

func TestRevertTakesAWholeHelmCommand(t *testing.T) {
	t.Parallel()
	s := apiServer{fixtures.Start(t, cluster.V36), "/registry/"}
	const record = "secrets/shop/sh.helm.release.v1.ledger.v1"
	withStatus := func(status string, minute int) string {
		return object("record", "Helm", minute, `,"namespace":"shop","labels":{"owner":"helm","name":"ledger","status":"`+status+`"}`, "")
	}
	s.create("namespaces/shop", "shop")
	s.create("configmaps/shop/other", "other")
	s.put(record, withStatus("deployed", 1))
	s.put("configmaps/shop/ledger", object("ledger", "helm", 1, `,"annotations":{"meta.helm.sh/release-name":"ledger","meta.helm.sh/release-namespace":"shop"}`, ""))
	start := during(s.Server, func() { s.put(record, withStatus("uninstalling", 2)) })
	rest := during(s.Server, func() { s.remove("configmaps/shop/other", "configmaps/shop/ledger", record) })

	want := map[string]string{record: "absent", "configmaps/shop/ledger": "absent"}
	expectOutcomes(execute(t, append([]string{"revert"}, start...)...).exits(exitDone), want)
	execute(t, append([]string{"revert", "--release", "shop/ledger", "--show-secrets"}, rest...)...).exits(exitDone).says("deployed").omits("uninstalling", "other")
	execute(t, "doctor", s.Dir, "--live").omits("objects-deleted")
	undeleteInto(t, s.Server, s.Dir, "--live", "/registry/secrets/", "--prefix").exits(exitDone)
	if got := valuesAt(s.Server, s.root+record, 0)[s.root+record]; got != withStatus("deployed", 1) {
		t.Errorf("undelete has put back %s", got)
	}
}

func TestRevertOfPlainKeysAfterACompaction(t *testing.T) {
	t.Parallel()
	s := fixtures.Start(t, cluster.V35)
	const many = 5000
	putAll := func(value string) {
		var puts []clientv3.Op
		for i := range many {
			puts = append(puts, clientv3.OpPut(fmt.Sprintf("/apisix/routes/%04d", i), value))
		}
		for batch := range slices.Chunk(puts, 128) {
			s.Do(clientv3.OpTxn(nil, batch, nil))
		}
	}
	putAll("good")
	s.Put("/apisix/gone", "old")
	s.Put("/apisix/fixed", "old")
	want := valuesAt(s, "/", 0)
	lease, err := s.Client().Grant(t.Context(), 3600)
	fixtures.Check(t, err)
	args := during(s, func() {
		putAll("bad")
		s.Do(clientv3.OpDelete("/apisix/gone"))
		s.Put("/apisix/fixed", "bad")
		s.Put("/apisix/new", "bad")
		s.Put("/other", "meant")
		s.Do(clientv3.OpPut("/apisix/leader", "me", clientv3.WithLease(lease.ID)))
	})
	s.Put("/apisix/fixed", "by hand")
	s.Compact(revisionOf(s))
	was := valuesAt(s, "/", 0)
	maps.Copy(want, map[string]string{"/other": "meant", "/apisix/leader": "me", "/apisix/fixed": "by hand"})

	done := writeTo(t, s, append(args, "/apisix/", "--prefix")...).exits(exitFound).says("Step 1 of", "Reverted 5,002 of 5,004", `"conflict"`, `"had-lease"`)
	if got := valuesAt(s, "/", 0); !maps.Equal(got, want) {
		t.Errorf("%d keys, with gone=%q and new=%q", len(got), got["/apisix/gone"], got["/apisix/new"])
	}
	saved := decodeJSON[revertReport](done).UndoFile
	if info, err := os.Stat(saved); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the undo file: %v, %v", info, err)
	}
	writeTo(t, s, "--undo", saved).exits(exitDone)
	if !maps.Equal(valuesAt(s, "/", 0), was) {
		t.Error("the undo has not brought the accident back")
	}
}

func TestRevertAsksBeforeItTakesADeletionOfUnknownTime(t *testing.T) {
	t.Parallel()
	s := apiServer{fixtures.Start(t, cluster.V36), "/registry/"}
	s.create("namespaces/shop", "shop")
	s.create("secrets/shop/revoked", "revoked")
	s.create("configmaps/shop/settings", "settings")
	older := s.Backup()
	s.remove("secrets/shop/revoked")
	from := decimal(revisionOf(s.Server))
	s.remove("configmaps/shop/settings")
	s.create("namespaces/later", "later")
	s.Compact(revisionOf(s.Server))
	// With no WAL, the two backups are all that is left.
	args := []string{"revert", s.Backup(), older, "--from-revision", from, "-n", "shop", "-w", "json"}
	expectOutcomes(execute(t, args...).exits(exitFound), map[string]string{"secrets/shop/revoked": "unplaced", "configmaps/shop/settings": "unplaced"})
	expectOutcomes(execute(t, append(args, "--include-unknown")...).exits(exitFound), map[string]string{"secrets/shop/revoked": "absent", "configmaps/shop/settings": "absent"})
}

func TestAWideWindowBeginsAtThePersonsFirstWrite(t *testing.T) {
	t.Parallel()
	s := apiServer{fixtures.Start(t, cluster.V36), "/registry/"}
	write := func(key, manager string, minute int) { s.put(key, object(key, manager, minute, "", "")) }
	write("namespaces/shop", "kubectl", 1)
	write("configmaps/shop/old", "kubectl", 2)
	write("persistentvolumeclaims/shop/data-db-0", "kube-controller-manager", 10)
	write("configmaps/shop/fleeting", "kubectl", 20)
	s.remove("configmaps/shop/old", "configmaps/shop/fleeting", "persistentvolumeclaims/shop/data-db-0")
	expectOutcomes(execute(t, "revert", s.Dir, "--live", "--from-time", "2026-03-01T14:05:00Z", "-w", "json").exits(exitDone).says("/registry/configmaps/shop/fleeting"),
		map[string]string{"configmaps/shop/old": "absent", "persistentvolumeclaims/shop/data-db-0": "absent"})
}

func TestDoctorMentionsManyDeletions(t *testing.T) {
	t.Parallel()
	s := apiServer{fixtures.Start(t, cluster.V36), "/registry/"}
	s.create("namespaces/kube-system", "system")
	deleteAt := func(minute int, resource string, count int) {
		s.put("leases/kube-system/kube-controller-manager", object("lease", "kube-controller-manager", minute, "", ""))
		for i := range count {
			key := fmt.Sprintf("%s/shop/%d", resource, i)
			s.create(key, key)
			s.remove(key)
		}
	}
	deleteAt(1, "configmaps", 6)
	deleteAt(2, "configmaps", 2)
	deleteAt(3, "pods", 9)
	execute(t, "doctor", s.Dir, "--live").says("objects-deleted", "about 6 objects were deleted together", ":01:00", "revert "+s.Dir).omits("revert-reach")
}

func TestDoctorMentionsManyOverwrites(t *testing.T) {
	t.Parallel()
	s := apiServer{fixtures.Start(t, cluster.V36), "/registry/"}
	s.create("namespaces/kube-system", "system")
	writeAt := func(minute, stamped int, manager string, count int) {
		s.put("leases/kube-system/kube-controller-manager", object("lease", "kube-controller-manager", minute, "", ""))
		for i := range 2 * count {
			key := fmt.Sprintf("configmaps/shop/%d", i/2)
			s.put(key, object(key, manager, stamped, `,"creationTimestamp":"2026-03-01T14:01:00Z"`, ""))
		}
	}
	writeAt(1, 1, "kubectl", 9) // their creation
	writeAt(2, 2, "kubectl", 6)
	writeAt(3, 2, "kubectl", 7) // their status
	writeAt(4, 4, "operator", 8)
	writeAt(5, 5, "kubectl", 4)
	execute(t, "doctor", s.Dir, "--live").says("objects-changed", "about 6 objects were changed together", ":02:00", "revert "+s.Dir).omits("other such")
}

// The sample is never regenerated.
func TestTheFirstUndoFormatIsRead(t *testing.T) {
	t.Parallel()
	s := fixtures.Start(t, cluster.V36)
	s.Put("/app/changed", "good")
	s.Put("/app/deleted", "back")
	sample := filepath.Join("testdata", "revert-1.jsonl")
	expectOutcomes(execute(t, "revert", "--undo", sample, "-w", "json").exits(exitDone),
		map[string]string{"/app/changed": "altered", "/app/created": "absent", "/app/deleted": "surplus"})
	writeTo(t, s, "--undo", sample).exits(exitDone)
	if got := valuesAt(s, "/", 0); !maps.Equal(got, map[string]string{"/app/changed": "bad", "/app/created": "new"}) {
		t.Errorf("got %v", got)
	}

	content := string(fixtures.Read(t, sample))
	for changed, says := range map[string]string{
		content[:len(content)-9]:                                  "revert 2 objects",
		strings.Replace(content, `"version":1`, `"version":2`, 1): "needs a later release",
		strings.Replace(content, `{"key"`, `{"key`, 1):            "line 2 is damaged",
	} {
		path := filepath.Join(t.TempDir(), "undo")
		fixtures.Check(t, os.WriteFile(path, []byte(changed), 0o600))
		execute(t, "revert", "--undo", path).says(says)
	}
}

func TestNothingIsWrittenWhereItsNamespaceOrCRDIsGone(t *testing.T) {
	t.Parallel()
	s := apiServer{fixtures.Start(t, cluster.V36), "/registry/"}
	const crd = "apiextensions.k8s.io/customresourcedefinitions/widgets.example.com"
	orphans := []string{"configmaps/shop/settings", "example.com/widgets/blog/w"}
	for _, key := range append([]string{"namespaces/kube-system", "namespaces/shop", "namespaces/blog", crd}, orphans...) {
		s.create(key, key)
	}
	made := during(s.Server, func() { s.create("secrets/shop/new", "new") })
	undoFile := decodeJSON[revertReport](writeTo(t, s.Server, made...).exits(exitDone)).UndoFile
	s.mark("namespaces/shop", "namespaces/shop", 1)
	s.mark(crd, crd, 1)
	middle := during(s.Server, func() { s.remove(orphans...) })
	s.remove("namespaces/shop", crd)
	revision := revisionOf(s.Server)

	expectOutcomes(writeTo(t, s.Server, middle...).exits(exitFound), map[string]string{orphans[0]: "namespace-gone", orphans[1]: "crd-gone"})
	expectOutcomes(writeTo(t, s.Server, "--undo", undoFile, "-w", "json").exits(exitFound), map[string]string{"secrets/shop/new": "namespace-gone"})
	for _, key := range orphans {
		undeleteInto(t, s.Server, s.Dir, "--live", s.root+key).exits(exitFound).says("is gone", "Put back 0 of 1")
	}
	if revisionOf(s.Server) != revision {
		t.Error("an orphan was written")
	}
}

func TestUndeleteSaysThatARemadeClaimLacksItsVolume(t *testing.T) {
	t.Parallel()
	s := apiServer{fixtures.Start(t, cluster.V36), "/registry/"}
	const claim = "persistentvolumeclaims/shop/data"
	setPhase := func(phase string) {
		s.put("persistentvolumes/disk", object("disk", "kubectl", 1, "",
			`,"spec":{"claimRef":{"namespace":"shop","name":"data","uid":"old"},"persistentVolumeReclaimPolicy":"Retain"},"status":{"phase":"`+phase+`"}`))
	}
	s.create("namespaces/shop", "first")
	s.create(claim, "old")
	setPhase("Bound")
	args := during(s.Server, func() {
		s.mark("namespaces/shop", "first", 2)
		s.remove(claim, "namespaces/shop")
		setPhase("Released")
		s.create("namespaces/shop", "second")
		s.create(claim, "new")
	})
	execute(t, "doctor", s.Dir, "--live").says("revert " + s.Dir + " --live --namespace shop")
	undeleteInto(t, s.Server, s.Dir, "--live", "--namespace", "shop").exits(exitFound).says("the volume disk stays Released", "etcdrescue revert")
	expectOutcomes(writeTo(t, s.Server, args...).exits(exitDone), map[string]string{"namespaces/shop": "replaced", claim: "replaced"})
}

func TestRevertLeavesTheRoutineOfUnknownProgramsUnlessTheyAreNamed(t *testing.T) {
	t.Parallel()
	s := apiServer{fixtures.Start(t, cluster.V36), "/registry/"}
	const owned, password = `,"ownerReferences":[{"uid":"database","controller":true}]`, "secrets/shop/password"
	runBuilds := func(from, to int) {
		for i := from; i < to; i++ {
			s.put(fmt.Sprint("pods/shop/build-", i), object(fmt.Sprint(i), "runner", 1, "", ""))
			s.remove(fmt.Sprint("pods/shop/build-", i-1))
		}
	}
	s.create("namespaces/shop", "shop")
	s.put("pods/shop/cache", object("cache", "runner", 1, "", ""))
	s.put(password, object("password", "operator", 1, owned, `,"data":{"a":"old"}`))
	runBuilds(0, 12)
	args := append([]string{"revert"}, during(s.Server, func() {
		runBuilds(12, 14)
		s.remove("pods/shop/cache")
		s.put(password, object("password", "operator", 2, owned, `,"data":{"a":"new"}`))
	})...)

	expectOutcomes(execute(t, args...).exits(exitDone).says("runner (3), operator (1)"), map[string]string{"pods/shop/cache": "absent"})
	expectOutcomes(execute(t, append(args, "--field-manager", "operator")...).exits(exitDone), map[string]string{password: "altered"})
	expectOutcomes(execute(t, append(args, "--field-manager", "runner")...).exits(exitDone),
		map[string]string{"pods/shop/cache": "absent", "pods/shop/build-11": "absent", "pods/shop/build-13": "surplus"})
}

func TestRevertKnowsItsClusterAfterAllKeysWereDeleted(t *testing.T) {
	t.Parallel()
	s := apiServer{fixtures.Start(t, cluster.V36), "/registry/"}
	const system, settings = "namespaces/kube-system", "configmaps/kube-system/settings"
	makeSystem := func(uid string) { s.put(system, object(uid, "kube-apiserver", 1, "", "")) }
	makeSystem("first")
	s.create(settings, "settings")
	const priority, attachment, detached = "priorityclasses/critical", "volumeattachments/kept", "volumeattachments/detached"
	for _, key := range []string{priority, attachment, detached} {
		s.put(key, object(key, "kube-controller-manager", 1, "", ""))
	}
	args := during(s.Server, func() {
		s.remove(priority, detached)
		s.Do(clientv3.OpDelete(s.root, clientv3.WithPrefix()))
	})
	makeSystem("second")

	other := apiServer{fixtures.Start(t, cluster.V36), s.root}
	other.create(system, "third")
	writeTo(t, other.Server, args...).exits(exitFailed).says("not the cluster that the sources come from")
	expectOutcomes(writeTo(t, s.Server, args...).exits(exitDone), map[string]string{system: "replaced", settings: "put", priority: "put", attachment: "put"})
}

func TestRevertFindsTheWindowInABackupFromJustAfterIt(t *testing.T) {
	t.Parallel()
	s := apiServer{fixtures.Start(t, cluster.V36), "/registry/"}
	const gone, edited, changed = "configmaps/shop/gone", "configmaps/shop/edited", "configmaps/shop/changed"
	write := func(key string, minute int) {
		s.put(key, object(key, "kubectl", minute, "", fmt.Sprintf(`,"data":{"a":"%d"}`, minute)))
	}
	s.create("namespaces/shop", "shop")
	for _, key := range []string{gone, edited, changed} {
		write(key, 1)
	}
	window := during(s.Server, func() {
		s.remove(gone)
		write(edited, 2)
		write(changed, 2)
	})[2:]
	justAfter := s.Backup()
	write(edited, 3)
	s.Compact(revisionOf(s.Server))
	expectOutcomes(writeTo(t, s.Server, append(window, s.Backup(), justAfter)...).exits(exitFound).omits("begins before"),
		map[string]string{gone: "put", edited: "conflict", changed: "changed-back"})
}
