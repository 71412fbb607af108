package main

import "github.com/spf13/cobra"

func (a *app) shareCommands() []*cobra.Command { return nil }
