package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"

	"filippo.io/age"
	"github.com/spf13/pflag"

	"github.com/etcdrescue/etcdrescue/internal/format/repo"
	"github.com/etcdrescue/etcdrescue/internal/input/repository"
	"github.com/etcdrescue/etcdrescue/internal/sys/s3"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

// accessFlags say how a repository is reached and decrypted.
type accessFlags struct {
	identityFile string
	usesRole     bool
}

func (f *accessFlags) addTo(flags *pflag.FlagSet) {
	flags.StringVar(&f.identityFile, "age-identity", "", "the `file` with the private key of an encrypted repository")
	flags.BoolVar(&f.usesRole, "s3-instance-role", false, "take the credentials for S3 from the role of this machine or pod")
}

func (f *accessFlags) resolve(access *repository.Access) error {
	access.OpenURL = func(ctx context.Context, url string) (fs.FS, error) { return f.openBucket(ctx, url) }
	if f.usesRole {
		access.Flags = append(access.Flags, "--s3-instance-role")
	}
	if f.identityFile == "" {
		return nil
	}
	file, err := os.Open(f.identityFile)
	if err != nil {
		return fmt.Errorf("--age-identity: %w", errors.Unwrap(err)) // the name may be a pasted key
	}
	defer file.Close()
	identities, err := age.ParseIdentities(file)
	if err != nil {
		return fmt.Errorf("--age-identity %s: expected a file that age-keygen wrote, with a line that starts with AGE-SECRET-KEY-", text.Escape(f.identityFile))
	}
	access.Decrypt = func(sealed io.Reader) (io.Reader, error) { return age.Decrypt(sealed, identities...) }
	access.Flags = append(access.Flags, "--age-identity", f.identityFile)
	return nil
}

func (f *accessFlags) openBucket(ctx context.Context, url string) (*s3.Folder, error) {
	bucket, err := s3.Open(ctx, url, f.usesRole)
	if errors.Is(err, s3.ErrNoCredentials) {
		err = fmt.Errorf("%w, or give --s3-instance-role", err)
	}
	return bucket, err
}

// encryptTo takes public keys. It returns nil for none.
func encryptTo(keys []string) (repo.Encrypt, error) {
	if len(keys) == 0 {
		return nil, nil
	}
	var recipients []age.Recipient
	for _, key := range keys {
		parsed, err := age.ParseRecipients(strings.NewReader(key)) //nolint:staticcheck // older releases of age-keygen make only X25519 keys
		if err != nil {                                            // its text is not quoted, since it may be the private key
			return nil, errors.New("--age-recipient takes a public key, which starts with age1")
		}
		recipients = append(recipients, parsed...)
	}
	encrypt := func(to io.Writer) (io.WriteCloser, error) { return age.Encrypt(to, recipients...) }
	if _, err := encrypt(io.Discard); err != nil {
		return nil, fmt.Errorf("--age-recipient: %w", err)
	}
	return encrypt, nil
}
