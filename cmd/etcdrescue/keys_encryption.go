package main

import (
	"github.com/spf13/cobra"

	"github.com/etcdrescue/etcdrescue/internal/kube/encryption"
)

// encryptionFlag is --encryption-config. The file is read as the flag is parsed,
// so a bad one is refused before any source is opened.
type encryptionFlag struct {
	path string
	// config is nil without the flag. Its methods work all the same.
	config *encryption.Config
}

func (f *encryptionFlag) addFlag(c *cobra.Command) {
	c.Flags().Var(f, "encryption-config", "the API server's EncryptionConfiguration `file`, to open encrypted values")
}

func (f *encryptionFlag) Type() string { return "file" }

func (f *encryptionFlag) String() string { return f.path }

func (f *encryptionFlag) Set(path string) (err error) {
	f.path = path
	f.config, err = encryption.Load(path)
	return err
}

// decrypter returns what the clock needs to read encrypted values, or nil.
func (f *encryptionFlag) decrypter() func(key, value []byte) []byte {
	if f.config == nil {
		return nil
	}
	return f.config.Content
}
