package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/engine/deltas"
	"github.com/etcdrescue/etcdrescue/internal/engine/raftlog"
	"github.com/etcdrescue/etcdrescue/internal/input/backups"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/input/repository"
	"github.com/etcdrescue/etcdrescue/internal/input/source"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// Target is the earliest point in the history that will be asked for. It decides
// which backups of a folder are opened, and what is fetched from a repository. The zero Target is the end.
type Target struct {
	Revision int64
	Index    uint64
	Time     time.Time
	// NeedsEnd means that the latest state will be asked for too.
	NeedsEnd bool
	// A repository gives all from the point on, or with NeedsAll from its start. It stops at
	// Until if that is set, and with IsOnlyPoint at the point itself.
	Until                 Point
	IsOnlyPoint, NeedsAll bool
}

// Point is a revision, an entry or a time.
type Point = repository.Point

func (t Target) isEnd() bool { return t.Revision <= 0 && t.Index == 0 && t.Time.IsZero() }

func (t Target) String() string {
	switch {
	case t.Revision > 0:
		return fmt.Sprintf("revision %d", t.Revision)
	case t.Index > 0:
		return fmt.Sprintf("entry %d", t.Index)
	}
	return t.Time.UTC().Format(time.RFC3339)
}

func (t Target) isReachedBy(b *backups.Backup) bool {
	switch {
	case t.Revision > 0:
		return b.Revision >= t.Revision
	case t.Index > 0:
		return b.Index >= t.Index
	}
	return cmp.Or(b.Written, b.Time).After(t.Time)
}

// pick is a backup that was chosen from a folder.
type pick struct {
	folder *backups.Folder
	backup *backups.Backup
	reason string
	opened *evidence.Source
}

// openFolders lists the folders among what was found. The named sources are open.
func (r *Session) openFolders(ctx context.Context, found []source.Source) error {
	for len(found) > 0 {
		count := 1
		for count < len(found) && found[count].Folder == found[0].Folder {
			count++
		}
		folder, err := backups.Open(ctx, found[:count], r.named, r.config.TmpDir)
		if err != nil {
			return err
		}
		r.Folders = append(r.Folders, folder)
		if len(folder.Backups) == 0 {
			return fmt.Errorf("%s: %w; its bbolt files are those of other programs", folder.Label, source.ErrNoData)
		}
		found = found[count:]
	}
	return nil
}

// PickBackups opens the backups of each folder that a target needs, and reports
// whether Sources has changed. Views that were built before stay usable.
func (r *Session) PickBackups(ctx context.Context, target Target) (changed bool, err error) {
	if err := r.fetch(ctx, target); err != nil {
		return false, err
	}
	var picks []pick
	for _, folder := range r.Folders {
		chosen, err := choose(ctx, folder, target, len(r.unpicked()) > 0, r.deltas)
		if err != nil {
			return false, fmt.Errorf("%s: %w", folder.Label, err)
		}
		picks = append(picks, chosen...)
	}
	sources := r.unpicked()
	for i := range picks {
		p := &picks[i]
		if p.opened, err = r.openBackup(ctx, p.backup); err != nil {
			return false, err
		}
		if !slices.Contains(sources, p.opened) {
			sources = append(sources, p.opened)
		}
	}
	changed = !slices.Equal(sources, r.Sources)
	r.Sources, r.picks, r.config.Target = sources, picks, target
	return changed, nil
}

// choose gives the newest good backup for the end. For an earlier point it gives the
// one before, which a log can roll forward, and the one after, which can be cut back.
// If the end is needed too and no other source has it, the newest stands for the latter.
// If deltas lead from the one before to all that is needed, that one is enough.
func choose(ctx context.Context, folder *backups.Folder, target Target, hasOthers bool, files []deltas.File) (picks []pick, err error) {
	add := func(b *backups.Backup, reason string) {
		isPicked := slices.ContainsFunc(picks, func(p pick) bool { return p.backup == b })
		if b != nil && !isPicked {
			picks = append(picks, pick{folder: folder, backup: b, reason: reason})
		}
	}
	wantsNewest := target.isEnd() || target.NeedsEnd && !hasOthers
	var newestRevision int64
	if wantsNewest {
		newest, err := folder.NewestGood(ctx)
		add(newest, "the newest good backup")
		if target.isEnd() || newest == nil {
			return picks, err
		}
		newestRevision = newest.Revision
	}
	before, after, err := folder.Around(ctx, target.isReachedBy)
	if before != nil && !hasOthers && deltasLead(files, before, target, newestRevision) {
		picks = nil
		add(before, "the newest good backup before "+target.String())
		return picks, err
	}
	if !wantsNewest {
		add(after, "the oldest good backup that reaches "+target.String())
	}
	holdsRevision := after != nil && target.Revision > 0 && after.Compacted <= target.Revision
	if holdsRevision && !hasOthers && !wantsNewest { // nothing could be added to it
		return picks, err
	}
	add(before, "the newest good backup before "+target.String())
	return picks, err
}

// openBackup opens each file once, also if it was named as well.
func (r *Session) openBackup(ctx context.Context, b *backups.Backup) (*evidence.Source, error) {
	if i := slices.IndexFunc(r.named, func(s *evidence.Source) bool { return s.File == b.Path }); i >= 0 {
		return r.named[i], nil
	}
	if r.openedBackups[b] == nil {
		opened, err := b.Open(ctx, r.opening)
		if err != nil {
			return nil, err
		}
		r.openedBackups[b] = opened
	}
	return r.openedBackups[b], nil
}

// buildWithPicks is Build on all sources. A picked backup can look right and still
// lie on another branch of the history, which only a full comparison shows. It is
// then replaced by the next best, so that it never spoils the run.
func (r *Session) buildWithPicks(ctx context.Context, options Options) (*View, error) {
	// Each try reads every source in full. After so many, the run goes on without.
	const mostTries = 4
	for tries := 1; ; tries++ {
		view, err := Build(ctx, r.Sources, options)
		if len(r.picks) == 0 || len(r.Sources) == 1 {
			return view, err
		}
		misfit, found := r.misfit(view, err)
		if !found {
			return view, err
		}
		if err != nil && tries == 1 && len(r.named) > 1 { // the named ones may disagree by themselves
			if _, err := Build(ctx, r.named, options); err != nil {
				return nil, err
			}
		}
		misfit.backup.Disown("its history differs from that of the other sources")
		if tries == mostTries && len(r.named) > 0 {
			r.Sources, r.picks = r.unpicked(), nil
		} else if _, err := r.PickBackups(ctx, r.config.Target); err != nil {
			return nil, err
		}
	}
}

// misfit returns a pick that the outcome of Build speaks against.
func (r *Session) misfit(view *View, buildErr error) (pick, bool) {
	picks := slices.DeleteFunc(slices.Clone(r.picks), func(p pick) bool { return slices.Contains(r.named, p.opened) })
	if len(picks) == 0 || buildErr != nil && !errors.Is(buildErr, raftlog.ErrMixed) {
		return pick{}, false
	}
	if buildErr != nil {
		// With no named source, the first pick is the one that is needed most.
		if len(r.named) == 0 {
			return picks[len(picks)-1], true
		}
		return picks[0], true
	}
	for _, p := range picks {
		isRejected := slices.ContainsFunc(view.Bases, func(b *Base) bool { return b.Source == p.opened && b.RejectReason != "" })
		if isRejected && (view.Base == nil || view.Base.Source != p.opened) {
			return p, true
		}
	}
	return pick{}, false
}

// NewestBackupRevision returns the highest revision of the folders' newest good
// backups and of the repositories' bases, picked or not. It is zero if there is none.
func (r *Session) NewestBackupRevision(ctx context.Context) (revision int64, err error) {
	for _, repo := range r.Repositories {
		revision = max(revision, repo.Revision())
	}
	for _, folder := range r.Folders {
		newest, err := folder.NewestGood(ctx)
		if err != nil {
			return 0, err
		}
		if newest != nil {
			revision = max(revision, newest.Revision)
		}
	}
	return revision, nil
}

// Notes says which backups were picked, and why. Each is a clause.
func (r *Session) Notes() (notes []string) {
	for _, f := range r.fetches.all {
		notes = append(notes, f.Notes...)
	}
	for _, p := range r.picks {
		notes = append(notes, fmt.Sprintf("%s (revision %d) is used, as %s of the %d in %s",
			text.Escape(p.backup.Name), p.backup.Revision, p.reason, len(p.folder.Backups), p.folder.Label))
	}
	return notes
}

// passedOver names the backups of a folder that were found unusable.
func passedOver(folder *backups.Folder) string {
	var problems []string
	for _, b := range folder.Backups {
		if b.Problem != "" {
			problems = append(problems, fmt.Sprintf("%s (%s)", text.Escape(b.Name), b.Problem))
		}
	}
	return text.List(problems, 3)
}

func (r *Session) backupWarnings() (warnings []string) {
	for _, folder := range r.Folders {
		problems := passedOver(folder)
		switch {
		case !slices.ContainsFunc(r.picks, func(p pick) bool { return p.folder == folder }):
			warnings = append(warnings, fmt.Sprintf("no backup in %s can be used: %s", folder.Label, problems))
		case problems != "":
			warnings = append(warnings, fmt.Sprintf("in %s, these backups were passed over: %s", folder.Label, problems))
		}
	}
	return warnings
}
