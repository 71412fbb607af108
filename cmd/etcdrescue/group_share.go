package main

import "github.com/spf13/cobra"

func (a *app) shareCommands() []*cobra.Command { return []*cobra.Command{a.redactCommand()} }
