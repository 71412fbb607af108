package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/format/repo"
	"github.com/etcdrescue/etcdrescue/internal/input/evidence"
	"github.com/etcdrescue/etcdrescue/internal/input/repository"
	"github.com/etcdrescue/etcdrescue/internal/kube/clock"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// staleAfter suits a backup that follows. One that runs from cron gives its own limit.
const staleAfter = 10 * time.Minute

// RepositoryReport is what a repository holds.
type RepositoryReport struct {
	Source    string               `json:"source"`
	Stretches []repository.Stretch `json:"stretches"`
	// Proved counts the bases that a replay from the one before has given. It is nil unless that was asked for.
	Proved *int `json:"proved_bases,omitempty"`
}

func answerWithoutBase(err error) Answer {
	if errors.Is(err, repo.ErrEncrypted) {
		return Answer{Maybe, "Not known without the key. The checksums and the chain are checked, but a pause may not show."}
	}
	return Answer{No, "No: " + err.Error() + "."}
}

func (d *Diagnosis) checkRepository(ctx context.Context, r *session.Session, stored *repository.Repository, patients []patient, o Options) error {
	audit, err := stored.Audit(ctx)
	if err != nil {
		return err
	}
	report := RepositoryReport{Source: stored.Label, Stretches: append([]repository.Stretch{}, audit.Stretches...)}
	findings := auditRules(audit, o.Limits.MaxAge, o.Now)
	if i := slices.IndexFunc(patients, func(p patient) bool { return p.Location == stored.Location && p.keys.known }); i >= 0 {
		findings = append(findings, Limits{MinKeys: o.Limits.MinKeys}.check(BackupRow{File: ".", Keys: patients[i].keys.count}, o.Now)...)
	}
	if o.Proves {
		report.Proved = new(0)
		for _, pair := range audit.Pairs {
			difference, err := prove(ctx, stored, pair, r.Scratch.Parent, o)
			switch {
			case errors.Is(err, repository.ErrExpired):
			case err != nil:
				return err
			case difference == "":
				*report.Proved++
			default:
				findings = append(findings, Finding{
					Code: RepositoryDiffers, Severity: Error, File: pair.Newer.Path(), Message: "a replay from " + pair.Older.Path() + " does not give this base: " + difference,
					Impact: "a member's db has not followed its log, so moments before and after this base may disagree. Run doctor --live on the members",
				})
			}
		}
	}
	for _, f := range findings {
		f.Source = stored.Label
		if len(patients) == 0 {
			f.Next = command("doctor", []*evidence.Source{{Source: stored.Source}})
		}
		d.Findings = append(d.Findings, f)
	}
	d.Repositories = append(d.Repositories, report)
	return nil
}

func auditRules(audit *repository.Audit, maxAge time.Duration, now time.Time) (findings []Finding) {
	const impact = "unless another member has stored the same, the moments from there to the next base are out of reach"
	for _, damage := range audit.Damaged {
		findings = append(findings, Finding{Code: RepositoryDamaged, Severity: Error, File: damage.Path, Message: damage.Problem, Impact: impact})
	}
	for _, missing := range audit.Missing {
		message := "the objects with " + text.Range("entry", missing.First, missing.Last) + " were removed"
		findings = append(findings, Finding{Code: RepositoryDamaged, Severity: Error, File: missing.Path, Message: message, Impact: impact})
	}
	for _, s := range filter(audit.Stretches, func(s repository.Stretch) bool { return s.Kind == repository.Gap }) {
		f := Finding{
			Code: RepositoryGap, Severity: Warning, File: s.History, Message: "no base and log lead to " + text.Range("entry", s.First, s.Last),
			Impact: "recover refuses the moments in the gap. A backup on a second member would cover most such gaps",
		}
		if !s.From.IsZero() && !s.To.IsZero() {
			f.Message += fmt.Sprintf(", from %s to %s", clock.Format(s.From), clock.Format(s.To))
		}
		findings = append(findings, f)
	}
	if !slices.ContainsFunc(audit.Stretches, func(s repository.Stretch) bool { return s.Kind == repository.Exact }) {
		findings = append(findings, Finding{
			Code: BackupNoneGood, Severity: Error, File: ".", Message: "this repository has no sound base",
			Impact: "there is nothing to restore from; see what the backup's log says",
		})
	}
	if age := now.Sub(audit.Alive); !audit.Alive.IsZero() && age > cmp.Or(maxAge, staleAfter) {
		f := Finding{
			Code: RepositoryStale, Severity: Warning, File: ".",
			Message: fmt.Sprintf("the repository ends at %s, which is %s ago", clock.Format(audit.Alive), age.Round(time.Second)),
			Impact:  "it lacks whatever was written since. If the cluster still runs, see what the backup's log says",
		}
		if maxAge > 0 {
			f.Severity = Error
		}
		findings = append(findings, f)
	}
	return findings
}
