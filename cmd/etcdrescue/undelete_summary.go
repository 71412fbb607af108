package main

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"

	"github.com/etcdrescue/etcdrescue/internal/kube/cascade"
	"github.com/etcdrescue/etcdrescue/internal/kube/clock"
	"github.com/etcdrescue/etcdrescue/internal/query/revert"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// exceptions are the outcomes whose objects are listed by name, with a heading
// that says what to do.
var exceptions = []struct {
	outcome cascade.Outcome
	heading string
}{
	{cascade.Conflict, "In conflict, because somebody has changed, made or deleted them after the window. Widen the window, or add --overwrite"},
	{cascade.Remade, `Made again since, and left as they are. "etcdrescue revert" puts the old ones in their place`},
	{cascade.HoldsLater, "Left as they are, because the object after each would go with it. Delete or move that, and run this again"},
	{cascade.VolumeAtRisk, "Left as they are, because Kubernetes would erase the volume after each. Set its persistentVolumeReclaimPolicy to Retain, and run this again"},
	{cascade.Unplaced, "Left out, because they went at some time after the backup, and perhaps on purpose. --include-unknown takes them too"},
	{cascade.WasDying, "Left as they are, because they were being deleted then. Delete them with kubectl"},
	{cascade.HadLease, "Left to their programs, because they have or had a lease"},
	{cascade.Dying, "Still being deleted. Run this again when they are gone"},
	{cascade.OwnerGone, "Left out, because their owner is gone or was made again, so that Kubernetes would delete them"},
	{cascade.NamespaceGone, "Left out, because their namespace is gone or Terminating. Bring it back first, and run this again"},
	{cascade.CRDGone, "Left out, because their CRD is gone or Terminating. Bring it back with --crd, and run this again"},
	{cascade.AddressTaken, "Left out, because another Service has their cluster IP now. Make them again with undelete --decode"},
	{cascade.PortTaken, "Left out, because another Service has their node port now. Give that one another port, and run this again"},
	{cascade.ClaimGone, "Left out, because without their claims Kubernetes would erase their disks. Bring the claims back first, or use --decode"},
	{cascade.DiskDestroyed, "Left out, because their disks were destroyed"},
	{cascade.EncryptionRefused, "Left out, because an API server with this configuration cannot open them"},
	{cascade.EncryptionUnknown, "Left out, because nothing shows that the API server can open them"},
	{cascade.VersionDropped, "Left out, because their CRD has dropped their version"},
	{cascade.VersionInUse, "Left as they are, because objects may be stored in a version that the old CRD lacks. Move those to the old version, and take the new one out of status.storedVersions"},
	{cascade.Undecodable, "Left out, because their values are damaged"},
	{cascade.NoValue, "Left out, because no value is on disk"},
	{cascade.Uncertain, "Left out, because of --at-least"},
	{cascade.DeletedSince, "Left out, because they were put back once and then deleted. Name the KEY to get one back"},
	{cascade.Refused, "Refused by etcd"},
	{cascade.DeletedAgain, "Put back twice, and deleted again by a controller"},
	{cascade.ChangedAgain, "Changed again at once. Pause whatever writes them, and run this again"},
}

// printSummary prints an accident by resource. returning heads the column of the
// objects that come back.
func (a *app) printSummary(s *revert.Summary, returning string) error {
	if a.format.isJSON {
		return cmp.Or(writeJSON(a.out, s), a.out.Flush())
	}
	a.out.paragraph(deletionWords(s.Deletion))
	a.out.line("")
	var rows [][]string
	for _, r := range s.Resources {
		rows = append(rows, []string{text.Escape(r.Name), strconv.Itoa(r.Returning), numberOrDash(int64(r.Existing)), numberOrDash(int64(r.LeftOut))})
	}
	if err := a.out.table([]string{"RESOURCE", returning, "EXISTING", "LEFT OUT"}, rows); err != nil {
		return err
	}
	for _, exception := range exceptions {
		var lines []string
		for _, o := range s.Objects {
			if o.Outcome == exception.outcome {
				lines = append(lines, withReason(o.Name.String(), o.Reason))
			}
		}
		a.out.objectList(exception.heading, lines, mostObjects)
	}
	a.out.objectList("Encrypted, and taken because they were deleted right after a possible owner. Add --encryption-config to be sure, or --at-least likely to leave them out",
		s.Names(func(o revert.Object) bool { return o.IsGuessed && o.Returns() }), mostObjects)
	a.out.line("")
	return a.out.Flush()
}

func withReason(words, reason string) string {
	if reason == "" {
		return words
	}
	return words + ": " + reason
}

// unreadableGaps says how to get the objects that were left out because one value that
// the API server cannot read fails every list of its resource.
func unreadableGaps(count func(cascade.Outcome) int) (gaps []string) {
	for _, gap := range []struct {
		outcome cascade.Outcome
		words   string
	}{
		{cascade.EncryptionRefused, "the API server could not open %s. Add the old key or provider to its configuration, last in the list, restart it, and run this again. " +
			"Or use --decode with the old configuration, and kubectl apply"},
		{cascade.EncryptionUnknown, "the API server may be unable to open %s. Run this again with --encryption-config and the file that it uses now"},
		{cascade.VersionDropped, "the API server could not convert %s. Add the version to the CRD again, and run this again. Or use --decode, change the apiVersion, and kubectl apply"},
		{cascade.Undecodable, "the API server could not decode %s. \"etcdrescue history\" shows whether an older value is left"},
	} {
		if n := count(gap.outcome); n > 0 {
			gaps = append(gaps, fmt.Sprintf(gap.words, text.Count(n, "object")))
		}
	}
	return gaps
}

const mostObjects = 40

func (p *printer) objectList(heading string, names []string, most uint) {
	if len(names) == 0 {
		return
	}
	p.line("")
	p.paragraph(heading + ":")
	first, rest := firstOf(names, most)
	for _, name := range first {
		p.line("  %s", name)
	}
	if rest > 0 {
		p.line("  and %d more; -w json lists all", rest)
	}
}

func deletionWords(d revert.Deletion) string {
	words := "The " + rootWords(d.Root) + " was deleted"
	if !d.Time.IsZero() {
		words += " at " + clock.Format(d.Time)
	}
	switch {
	case d.Revision != 0:
		return fmt.Sprintf("%s, in revision %d.", words, d.Revision)
	case d.Index != 0:
		return fmt.Sprintf("%s, in entry %d of the log.", words, d.Index)
	}
	return words + ", before the oldest history in the sources."
}

// volumeWarnings take the volume's name and its claim's.
var volumeWarnings = map[cascade.VolumeFate]string{
	cascade.Destroyed:  "the disk of the volume %s was destroyed, because its reclaim policy was Delete. etcd holds none of that data. The claim %s stays Lost until you restore the disk from a backup of the storage",
	cascade.Doomed:     "the volume %s was released, and its reclaim policy is Delete. Its disk may be destroyed already. Set the policy to Retain now, and check the disk before you use the claim %s",
	cascade.Scrubbed:   "the volume %s was released, and its reclaim policy Recycle erases the files. Check them before you use the claim %s",
	cascade.Removed:    "the volume %s has been deleted since, but its reclaim policy kept the disk. The claim %s stays Lost until you undelete the volume's key",
	cascade.Stranded:   "the volume %s stays Released, because the claim %s was made again",
	cascade.Reassigned: "the volume %s belongs to another claim now, so the claim %s cannot bind to it",
}

func (a *app) warnOfVolumes(volumes []cascade.Volume) {
	for _, volume := range volumes {
		a.say("Warning: " + fmt.Sprintf(volumeWarnings[volume.Fate], text.Escape(volume.Name), text.Escape(volume.Claim)) + ".")
	}
}

// explainSummary warns of what no undelete can repair. It returns errFound if
// objects are missing that the user may still get.
func (a *app) explainSummary(accident *revert.Accident, s *revert.Summary) error {
	a.warnOfVolumes(s.Volumes)
	if revived := s.Names(func(o revert.Object) bool { return o.IsRevived }); len(revived) > 0 {
		a.note(fmt.Sprintf("for %s, only a value that is marked for deletion is on disk. That value is used, without the mark", text.Count(len(revived), "object")))
	}
	gaps := unreadableGaps(s.Count)
	if s.Deletion.IsOlderThanHistory {
		gaps = append(gaps, "the start of the deletion is not on disk. Objects may be missing or out of date, and some may have been deleted on purpose before it")
	}
	if count := s.Count(cascade.NoValue); count > 0 {
		gaps = append(gaps, fmt.Sprintf("no value is left of %s. %s", text.Count(count, "object"), nameABackup))
	}
	if outdated := s.Names(func(o revert.Object) bool { return o.IsOutdated }); len(outdated) > 0 {
		gaps = append(gaps, fmt.Sprintf("only an older value is left of %s: %s. Name a later backup as a SOURCE too", text.Count(len(outdated), "object"), text.List(outdated, mostNames)))
	}
	if slices.ContainsFunc(s.Volumes, func(v cascade.Volume) bool { return v.Fate == cascade.Stranded }) {
		gaps = append(gaps, `a new claim cannot bind to the old volume. "etcdrescue revert" puts the old claim in its place`)
	}
	if count := s.Count(cascade.Dying) + s.Count(cascade.DeletedAgain); count > 0 {
		gaps = append(gaps, fmt.Sprintf("Kubernetes is still deleting, and that has cost %s. Run this again in a minute", text.Count(count, "object")))
	}
	return errors.Join(a.incomplete(gaps...), a.incomplete(accident.Missing()...))
}
