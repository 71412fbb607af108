package main

import (
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/engine/session"
	"github.com/etcdrescue/etcdrescue/internal/etcd/release"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// app is one run: its streams and the flags that every command has.
type app struct {
	stdin io.Reader
	// out takes results, and messages everything else.
	out, messages *printer
	bar           *bar
	usualPlaces   []string

	format  outputFormat
	reading session.Config
	access  accessFlags
}

type outputFormat struct{ isJSON bool }

func (f *outputFormat) Type() string { return "table|json" }

func (f *outputFormat) String() string {
	if f.isJSON {
		return "json"
	}
	return "table"
}

func (f *outputFormat) Set(name string) error {
	// "simple" is etcdctl's name for its default.
	if name = strings.ToLower(name); name != "table" && name != "json" && name != "simple" {
		return errors.New("expected table or json")
	}
	f.isJSON = name == "json"
	return nil
}

// versionFlag takes a release as etcd and its image tags print it.
type versionFlag struct{ version *cluster.Version }

func (f versionFlag) Type() string { return "release" }

func (f versionFlag) String() string {
	if *f.version == 0 {
		return ""
	}
	return f.version.String()
}

func (f versionFlag) Set(name string) error {
	version := cluster.ParseVersion(strings.TrimPrefix(strings.ToLower(strings.TrimSpace(name)), "v"))
	if version == 0 {
		return errors.New("expected a release of etcd, such as 3.5 or v3.5.9")
	}
	if release.IsTooNew(version) {
		return fmt.Errorf("etcd releases after %s are not supported", slices.Max(release.Supported))
	}
	*f.version = version
	return nil
}

// otherNames are what people type who know etcdutl, kubectl or fsck.
var otherNames = map[string][]string{
	"recover":  {"restore", "repair", "rebuild", "fix", "reset"},
	"undelete": {"restore"},
	"revert":   {"rollback"},
	"export":   {"snapshot", "save"},
	"doctor":   {"check", "verify", "diagnose"},
	"inspect":  {"status", "hashkv"},
}

func (a *app) rootCommand() *cobra.Command {
	root := &cobra.Command{
		Use:   "etcdrescue",
		Short: "Recover and inspect etcd data dirs, offline",
		Long: `etcdrescue reads a stopped etcd member's files, says what is wrong with them,
and rebuilds a data dir that etcd starts on. It never writes to a source unless
you ask for --in-place. Start with "etcdrescue doctor".

A SOURCE is a data dir, a folder that holds one, a db file, a snapshot backup,
a folder of backups, a repository (a folder or s3://bucket/path), a .wal or
.snap file, or a tar, zip, gzip, zstd, xz or bzip2 archive.
With --live, the commands that only read also take a running member's data dir.

Exit codes: 0 done, 1 failed, 2 found an error, a difference or damage,
3 refused because data would be lost, 4 refused because etcd is running on the
source or still has a quorum.`,
		Example: `  etcdrescue doctor /var/lib/etcd
  etcdrescue recover /var/lib/etcd --out /var/lib/etcd-new`,
		Version: thisBuild().Version,
		PersistentPreRunE: func(c *cobra.Command, args []string) error {
			if err := checkFlags(c, args); err != nil {
				return err
			}
			return a.access.resolve(&a.reading.Access)
		},
		SilenceUsage: true, SilenceErrors: true, DisableAutoGenTag: true,
	}
	root.SetOut(a.out)
	root.SetErr(a.messages)
	flags := root.PersistentFlags()
	flags.VarP(&a.format, "write-out", "w", "output format")
	flags.StringVar(&a.reading.WALDir, "wal-dir", "", "the WAL `folder`, if etcd ran with --wal-dir")
	flags.StringVar(&a.reading.TmpDir, "tmp-dir", "", "the `folder` for scratch data (default: the system's)")
	flags.Var(versionFlag{&a.reading.EtcdVersion}, "etcd-version", "the etcd release that wrote the sources, such as 3.5 (default: what the files say)")
	flags.BoolVar(&a.reading.Live, "live", false, "read a member that is running, from a consistent capture (not for recover)")
	a.access.addTo(flags)
	root.SetFlagErrorFunc(func(c *cobra.Command, err error) error { return usageError(c, "%v", err) })
	root.SetUsageTemplate(strings.NewReplacer("FlagUsages", fmt.Sprintf("FlagUsagesWrapped %d", defaultWidth), " information about a command", "").Replace(root.UsageTemplate()))
	group := func(title string, commands ...*cobra.Command) {
		root.AddGroup(&cobra.Group{ID: title, Title: title})
		for _, c := range commands {
			c.GroupID, c.SuggestFor = title, otherNames[c.Name()]
			root.AddCommand(c)
		}
	}
	group("Diagnose:", a.doctorCommand(), a.inspectCommand(), a.membersCommand())
	group("Recover:", a.revertCommand(), a.recoverCommand(), a.undoCommand(), a.exportCommand(), a.carveCommand())
	group("Prepare:", a.backupCommand())
	group("Look at keys:", a.getCommand(), a.historyCommand(), a.undeleteCommand(), a.duCommand(), a.diffCommand())
	group("Browse:", a.serveCommand())
	group("Decode the files:",
		parentCommand("wal", "List or sum up the log's entries", a.walDumpCommand(), a.walStatsCommand()),
		parentCommand("snap", "List or decode the raft snapshots", a.snapListCommand(), a.snapDumpCommand()))
	group("Share:", a.redactCommand(), a.reportCommand())
	root.AddCommand(a.versionCommand())
	addManCommand(root)
	watchForRepeats(root)
	root.InitDefaultCompletionCmd()
	if completion, _, err := root.Find([]string{"completion"}); err == nil {
		completion.Short, completion.Example = "Print a shell's completion script", "  source <(etcdrescue completion bash)"
	}
	return root
}

func usageError(c *cobra.Command, format string, args ...any) error {
	return fmt.Errorf("%s; see \"%s --help\"", fmt.Sprintf(format, args...), c.CommandPath())
}

// takes checks the number of arguments. A most of -1 sets no limit.
func takes(least, most int) cobra.PositionalArgs {
	return func(c *cobra.Command, args []string) error {
		if len(args) < least || most >= 0 && len(args) > most {
			return usageError(c, "expected \"%s\", and got %d arguments", c.Use, len(args))
		}
		return nil
	}
}

func parentCommand(name, short string, children ...*cobra.Command) *cobra.Command {
	var names, examples []string
	for _, child := range children {
		first, _, _ := strings.Cut(child.Example, "\n")
		names, examples = append(names, child.Name()), append(examples, first)
	}
	parent := &cobra.Command{
		Use: name, Short: short, Example: strings.Join(examples, "\n"), Args: cobra.ArbitraryArgs,
		RunE: func(c *cobra.Command, args []string) error {
			if len(args) == 0 {
				return c.Help()
			}
			return usageError(c, "expected %s after %q, and got %s", strings.Join(names, " or "), name, text.Escape(args[0]))
		},
	}
	parent.AddCommand(children...)
	return parent
}
