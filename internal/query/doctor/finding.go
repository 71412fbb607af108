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
	// isDamage means that recover decides what it costs.
	isDamage bool
	// isOutvoted means that a majority of the members holds other data than this source.
	isOutvoted bool
	// recoverFlags are what Next adds to the command that recovers.
	recoverFlags []string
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
