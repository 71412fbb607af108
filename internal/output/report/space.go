package report

import (
	"math"

	"github.com/etcdrescue/etcdrescue/internal/query/du"
)

// spaceChart is the largest prefixes, with bars in percent of the longest.
type spaceChart struct {
	*du.Report
	Bars []bar
}

type bar struct {
	du.Share
	Live, History float64
}

func chartSpace(r *du.Report) *spaceChart {
	const most = 15
	shares := r.Groups
	if len(shares) > most {
		rest := du.Share{Name: du.Others}
		for _, s := range shares[most:] {
			rest.Add(s)
		}
		shares = append(shares[:most:most], rest)
	}
	longest := int64(1)
	for _, s := range shares {
		longest = max(longest, s.Bytes())
	}
	c := &spaceChart{Report: r}
	percent := func(bytes int64) float64 { return math.Floor(float64(bytes)/float64(longest)*1e4) / 1e2 }
	for _, s := range shares {
		c.Bars = append(c.Bars, bar{s, percent(s.LiveBytes), percent(s.HistoryBytes)})
	}
	return c
}
