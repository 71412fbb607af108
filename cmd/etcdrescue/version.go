package main

import (
	"cmp"
	"fmt"
	"runtime"
	"runtime/debug"

	"github.com/spf13/cobra"
	etcdversion "go.etcd.io/etcd/api/v3/version"

	"github.com/etcdrescue/etcdrescue/cluster"
	"github.com/etcdrescue/etcdrescue/internal/etcd/release"
)

// releaseVersion is set by the linker in a release build.
var releaseVersion string

type buildInfo struct {
	Version   string            `json:"version"`
	Commit    string            `json:"commit,omitempty"`
	Go        string            `json:"go"`
	Platform  string            `json:"platform"`
	Supported []cluster.Version `json:"etcd_versions"`
	Libraries string            `json:"etcd_libraries"`
}

func thisBuild() buildInfo {
	b := buildInfo{
		Version: releaseVersion, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH,
		Supported: release.Supported, Libraries: etcdversion.Version,
	}
	if info, ok := debug.ReadBuildInfo(); ok {
		b.Version = cmp.Or(b.Version, info.Main.Version)
		for _, setting := range info.Settings {
			if setting.Key == "vcs.revision" {
				b.Commit = setting.Value
			}
		}
	}
	return b
}

func (a *app) versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:     "version",
		Short:   "Name this build and the etcd versions that it supports",
		Example: "  etcdrescue version\n  etcdrescue version -w json",
		Args:    takes(0, 0),
		RunE: func(*cobra.Command, []string) error {
			b := thisBuild()
			if a.format.isJSON {
				return writeJSON(a.out, b)
			}
			a.out.line("etcdrescue %s", b.Version)
			if b.Commit != "" {
				a.out.field("Commit", b.Commit)
			}
			a.out.field("Built", "with "+b.Go+" for "+b.Platform)
			a.out.field("Supports", fmt.Sprintf("etcd %s to %s, and replays with the libraries of %s", b.Supported[0], b.Supported[len(b.Supported)-1], b.Libraries))
			return nil
		},
	}
}
