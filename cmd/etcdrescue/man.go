//go:build man

package main

import (
	"github.com/spf13/cobra"
	"github.com/spf13/cobra/doc"
)

// addManCommand exists only in the build that writes the man pages, so that the
// release links no Markdown renderer.
func addManCommand(root *cobra.Command) {
	root.AddCommand(&cobra.Command{
		Use: "man DIR", Hidden: true, Args: takes(1, 1),
		RunE: func(c *cobra.Command, args []string) error {
			return doc.GenManTree(c.Root(), &doc.GenManHeader{Source: "etcdrescue " + thisBuild().Version, Manual: "etcdrescue manual"}, args[0])
		},
	})
}
