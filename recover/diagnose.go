package recover

import (
	"context"

	"github.com/etcdrescue/etcdrescue/internal/query/doctor"
)

// The severities of a [Finding]. An error means that etcd will not start or serve,
// or that data is wrong or lost.
const (
	SeverityError   = "error"
	SeverityWarning = "warning"
	SeverityInfo    = "info"
)

// The outcomes of an [Answer], from the best. OutcomeMaybe depends on what is not on
// disk, such as etcd's patch release. OutcomeLossy works, but with data that is or
// may be lost or wrong.
const (
	OutcomeYes   = "yes"
	OutcomeMaybe = "maybe"
	OutcomeLossy = "lossy"
	OutcomeNo    = "no"
)

// Diagnosis is what the command "doctor" says of the sources.
type Diagnosis struct {
	Verdicts []Verdict `json:"verdicts"`
	// Recover says whether a recovery from all sources together keeps everything.
	Recover Answer `json:"recover"`
	// Advice is what to consider before recovering at all, or empty.
	Advice string `json:"advice,omitempty"`
	// Findings are in order of severity, the errors first.
	Findings []Finding `json:"findings"`
}

// Verdict is what etcd would make of one source by itself. A data dir has the
// first two answers, and a backup the last. The others are zero.
type Verdict struct {
	Source          string `json:"source"`
	Starts          Answer `json:"starts,omitzero"`
	ForceNewCluster Answer `json:"force_new_cluster,omitzero"`
	Restores        Answer `json:"restores,omitzero"`
}

// Answer is an outcome with its reason, in a sentence.
type Answer struct {
	Outcome string `json:"outcome"`
	Text    string `json:"text"`
}

// Finding is one cause of trouble.
type Finding struct {
	// Code is one of the constants whose names begin with Finding.
	Code     string `json:"code"`
	Severity string `json:"severity"`
	Source   string `json:"source"`
	// File is relative to the source. Offset is zero if all of it is meant.
	File    string `json:"file"`
	Offset  int64  `json:"offset"`
	Message string `json:"message"`
	// Impact is what it means for the data, and Next the command to run.
	Impact string `json:"impact"`
	Next   string `json:"next"`
}

// Diagnose checks every file of every source, and says what is wrong. Damage is a
// finding and not an error. It does not decode Kubernetes' objects.
func (e *Evidence) Diagnose(ctx context.Context) (*Diagnosis, error) {
	return run(ctx, e.config, func(ctx context.Context) (*Diagnosis, error) {
		found, _, err := doctor.Examine(ctx, e.reading)
		if err != nil {
			return nil, err
		}
		d := &Diagnosis{Verdicts: []Verdict{}, Recover: publicAnswer(&found.Recover), Advice: found.Advice, Findings: []Finding{}}
		for _, v := range found.Verdicts {
			d.Verdicts = append(d.Verdicts, Verdict{v.Source, publicAnswer(v.Starts), publicAnswer(v.ForceNewCluster), publicAnswer(v.Restores)})
		}
		for _, f := range found.Findings {
			d.Findings = append(d.Findings, Finding{string(f.Code), string(f.Severity), f.Source, f.File, f.Offset, f.Message, f.Impact, f.Next})
		}
		return d, nil
	})
}

func publicAnswer(a *doctor.Answer) Answer {
	if a == nil {
		return Answer{}
	}
	return Answer{string(a.Outcome), a.Text}
}
