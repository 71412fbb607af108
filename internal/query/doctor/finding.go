package doctor

// Severity says how much a finding matters.
type Severity string

// The severities. An error means that etcd will not start or serve, or that
// data is wrong or lost.
const (
	Error   Severity = "error"
	Warning Severity = "warning"
	Info    Severity = "info"
)

// Finding is one cause of trouble.
type Finding struct {
	Code     Code     `json:"code"`
	Severity Severity `json:"severity"`
	Source   string   `json:"source"`
	// File is relative to the source. Offset is zero if all of it is meant.
	File    string `json:"file"`
	Offset  int64  `json:"offset"`
	Message string `json:"message"`
	// Impact is what it means for the data.
	Impact   string   `json:"impact"`
	EtcdSays []string `json:"etcd_says,omitempty"`
	Next     string   `json:"next"`

	// start and force are what it does to a plain start and to --force-new-cluster.
	start, force Outcome
}

// Outcome answers one question of the verdict.
type Outcome string

// The outcomes, from the best.
const (
	Yes Outcome = "yes"
	// Maybe depends on what is not on disk, such as etcd's patch release.
	Maybe Outcome = "maybe"
	// Lossy works, but with data that is or may be lost or wrong.
	Lossy Outcome = "lossy"
	No    Outcome = "no"
)

func (o Outcome) worseThan(other Outcome) bool {
	rank := map[Outcome]int{Maybe: 1, Lossy: 2, No: 3}
	return rank[o] > rank[other]
}

// Answer is an outcome with its reason, in a sentence.
type Answer struct {
	Outcome Outcome `json:"outcome"`
	Text    string  `json:"text"`
}

// Verdict is what etcd would make of one source by itself. A data dir has the
// first two answers, and a backup the last.
type Verdict struct {
	Source          string  `json:"source"`
	Starts          *Answer `json:"starts,omitempty"`
	ForceNewCluster *Answer `json:"force_new_cluster,omitempty"`
	Restores        *Answer `json:"restores,omitempty"`
}

// Format is the version of a Diagnosis as JSON.
const Format = 1

// Diagnosis is the result for some sources.
type Diagnosis struct {
	Format   int       `json:"format"`
	Verdicts []Verdict `json:"verdicts"`
	// Recover says whether recover keeps everything, from all sources together.
	Recover Answer `json:"recover"`
	// Advice is what to consider before recovering at all, or empty.
	Advice string `json:"advice,omitempty"`
	// Next is the command that recovers, or empty if none can.
	Next     string    `json:"next,omitempty"`
	Findings []Finding `json:"findings"`
}

// Count returns how many findings have a severity.
func (d *Diagnosis) Count(severity Severity) (n int) {
	for _, f := range d.Findings {
		if f.Severity == severity {
			n++
		}
	}
	return n
}

// RecoverQuestion is what Diagnosis.Recover answers.
const RecoverQuestion = "Can recover keep everything?"

// Question is an answer with what it answers.
type Question struct {
	Question string
	Answer
}

// Questions returns the answers that the verdict has.
func (v Verdict) Questions() []Question {
	if v.Restores != nil {
		return []Question{{"Will a snapshot restore work?", *v.Restores}}
	}
	return []Question{{"Will etcd start?", *v.Starts}, {"Will --force-new-cluster work?", *v.ForceNewCluster}}
}
