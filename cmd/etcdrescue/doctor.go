package main

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/query/doctor"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

func (a *app) doctorCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "doctor [SOURCE...]",
		Short: "Say what is wrong, whether etcd will start, and what to run next",
		Long: `Check every WAL record, snapshot, db page and key, and check them against one
another. It changes nothing. It exits with 2 if it finds an error.`,
		Example: `  etcdrescue doctor /var/lib/etcd
  etcdrescue doctor /var/lib/etcd backup.db
  etcdrescue doctor bug-report.tar.gz -w json`,
		RunE: func(c *cobra.Command, sources []string) error {
			return a.read(c.Context(), sources, func(r *session.Session) error {
				d, _, err := doctor.Examine(c.Context(), r)
				if err != nil {
					return err
				}
				if a.format.isJSON {
					err = writeJSON(a.out, d)
				} else {
					a.out.diagnosis(d, len(r.Sources) > 1)
				}
				if d.Count(doctor.Error) > 0 {
					return errors.Join(errFound, err)
				}
				return err
			})
		},
	}
}

func (p *printer) diagnosis(d *doctor.Diagnosis, several bool) {
	for _, v := range d.Verdicts {
		if several {
			p.line("%s", v.Source)
		}
		for _, q := range v.Questions() {
			p.answer(q.Question, q.Text)
		}
		if several {
			p.line("")
		}
	}
	p.answer(doctor.RecoverQuestion, d.Recover.Text)
	for rest := d.Findings; len(rest) > 0; {
		n := 1
		for n < len(rest) && rest[n].Code == rest[0].Code && rest[n].Impact == rest[0].Impact && rest[n].Next == rest[0].Next {
			n++
		}
		p.findings(rest[:n], several, d.Next)
		rest = rest[n:]
	}
	if len(d.Findings) == 0 {
		p.line("\nNothing is wrong with the files.")
	}
	if d.Next == "" {
		return
	}
	lead := "Next, if you want a cluster of one from this:"
	if d.Advice != "" {
		lead = d.Advice + " If the quorum is lost for good, run:"
	} else if d.Count(doctor.Error) > 0 {
		lead = "Next, keep etcd stopped and run:"
	}
	p.paragraph("\n" + lead)
	p.command(2, d.Next)
}

func (p *printer) answer(question, answer string) { p.hanging(fmt.Sprintf("%-32s", question), answer) }

// findings prints some that differ only in place and message.
func (p *printer) findings(alike []doctor.Finding, several bool, usualNext string) {
	f := alike[0]
	p.line("\n%s %s", strings.ToUpper(string(f.Severity)), f.Code)
	for _, each := range alike {
		where := text.Escape(each.File) + unlessZero(each.Offset, " at offset %d")
		if several {
			where += ", in " + each.Source
		}
		p.field("  where", where)
		p.field("  what", each.Message)
	}
	p.field("  means", f.Impact)
	if len(f.EtcdSays) > 0 {
		quoted := make([]string, len(f.EtcdSays))
		for i, message := range f.EtcdSays {
			quoted[i] = strconv.Quote(message)
		}
		p.field("  etcd", "says "+strings.Join(quoted, " or "))
	}
	if f.Next != usualNext {
		p.line("%-*s%s", labelWidth, "  next", f.Next)
	}
}
