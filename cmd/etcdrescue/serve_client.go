package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
)

// noCache makes kubectl and helm ask for the list of resources each time. They would keep it
// for hours, and it differs between moments, as CRDs come and go.
const noCache = "KUBECACHEDIR=" + os.DevNull

// commandExit ends the program with the exit code of the command that it ran.
type commandExit int //nolint:errname // it is no failure of ours

func (c commandExit) Error() string { return fmt.Sprint("exit code ", int(c)) }

// runClient lends the terminal to a command until it ends. A signal is passed on, and the
// command decides what it means.
func (a *app) runClient(ctx context.Context, words []string, kubeconfig string) error {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer signal.Stop(signals)
	// A child would inherit that SIGPIPE is ignored. A handler has the same effect here, and is not inherited.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)
	if err := ctx.Err(); err != nil {
		return err
	}
	client := exec.CommandContext(context.WithoutCancel(ctx), words[0], words[1:]...)
	client.Stdin, client.Stdout, client.Stderr = a.stdin, a.out.stream, a.messages.stream
	client.Env = append(slices.DeleteFunc(os.Environ(), namesACluster), "KUBECONFIG="+kubeconfig, noCache)
	if err := client.Start(); err != nil {
		return err
	}
	ended := make(chan error)
	go func() { ended <- client.Wait() }()
	for {
		select {
		case received := <-signals:
			_ = client.Process.Signal(received) // it may have just ended
		case err := <-ended:
			return exitOf(err)
		}
	}
}

// namesACluster finds the variables that overrule a kubeconfig, and could lead to a live cluster.
func namesACluster(variable string) bool {
	return strings.HasPrefix(variable, "HELM_KUBE") || strings.HasPrefix(variable, "KUBERNETES_MASTER=")
}

// exitOf follows the shell, where death by a signal is 128 and its number.
func exitOf(err error) error {
	var exit *exec.ExitError
	if !errors.As(err, &exit) {
		return err
	}
	if status, ok := exit.Sys().(syscall.WaitStatus); ok && status.Signaled() {
		return commandExit(128 + int(status.Signal()))
	}
	return commandExit(exit.ExitCode())
}
