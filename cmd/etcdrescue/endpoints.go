package main

import (
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	clientv3 "go.etcd.io/etcd/client/v3"
	"golang.org/x/term"
)

// addClientFlags adds etcdctl's flags. No endpoint is a default, and the
// environment names none: a connection must be asked for.
func addClientFlags(c *cobra.Command, spec *clientv3.ConfigSpec, purpose string) {
	spec.Secure, spec.Auth = &clientv3.SecureConfig{}, &clientv3.AuthConfig{}
	flags := c.Flags()
	flags.StringSliceVar(&spec.Endpoints, "endpoints", nil, purpose)
	flags.StringVar(&spec.Secure.Cacert, "cacert", "", "verify the server with this CA `file`")
	flags.StringVar(&spec.Secure.Cert, "cert", "", "the client's TLS certificate `file`")
	flags.StringVar(&spec.Secure.Key, "key", "", "the client's TLS key `file`")
	flags.BoolVar(&spec.Secure.InsecureTransport, "insecure-transport", true, "use no TLS unless a flag or a URL asks for it")
	flags.BoolVar(&spec.Secure.InsecureSkipVerify, "insecure-skip-tls-verify", false, "do not verify the server")
	flags.StringVar(&spec.Auth.Username, "user", "", "log in as `name[:password]`; a missing password is asked for")
	flags.StringVar(&spec.Auth.Password, "password", "", "the `password`; --user is then only a name")
	flags.DurationVar(&spec.DialTimeout, "dial-timeout", 2*time.Second, "how long to wait for a connection")
	flags.DurationVar(&spec.RequestTimeout, "command-timeout", 5*time.Second, "how long to wait for each request")
}

// checkClientFlags also asks for a password that is missing.
func (a *app) checkClientFlags(c *cobra.Command, spec *clientv3.ConfigSpec) error {
	if c.Flags().Changed("endpoints") && (len(spec.Endpoints) == 0 || slices.Contains(spec.Endpoints, "")) {
		return usageError(c, "--endpoints names an empty URL")
	}
	for _, name := range []string{"cacert", "cert", "key", "user", "password"} {
		if c.Flags().Changed(name) && len(spec.Endpoints) == 0 {
			return usageError(c, "--%s is for the connection, and needs --endpoints", name)
		}
	}
	auth := spec.Auth
	if auth.Username == "" || auth.Password != "" {
		return nil
	}
	var hasPassword bool
	if auth.Username, auth.Password, hasPassword = strings.Cut(auth.Username, ":"); hasPassword {
		return nil
	}
	fd, ok := terminalOf(a.stdin)
	if !ok {
		return usageError(c, "there is no terminal to ask for a password on; add --password")
	}
	a.say("Password:")
	password, err := term.ReadPassword(fd)
	auth.Password = string(password)
	return err
}

// etcdctlFlags returns the flags with which etcdctl makes the same connection. It
// leaves out the password, for which etcdctl asks.
func etcdctlFlags(spec *clientv3.ConfigSpec) (flags []string) {
	add := func(name, value string) {
		if value != "" {
			flags = append(flags, "--"+name+"="+value)
		}
	}
	add("cacert", spec.Secure.Cacert)
	add("cert", spec.Secure.Cert)
	add("key", spec.Secure.Key)
	add("user", spec.Auth.Username)
	if !spec.Secure.InsecureTransport {
		add("insecure-transport", "false")
	}
	if spec.Secure.InsecureSkipVerify {
		add("insecure-skip-tls-verify", "true")
	}
	return flags
}
