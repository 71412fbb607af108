package disk

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"
)

func TestAFolderMayAppearWhileItIsResolved(t *testing.T) {
	dir := t.TempDir()
	for i := range 500 {
		path, made := filepath.Join(dir, strconv.Itoa(i)), make(chan error, 1)
		go func() { made <- os.Mkdir(path, 0o700) }()
		for len(made) == 0 {
			if _, err := Resolve(path); err != nil {
				t.Fatal(err)
			}
		}
	}
}

func TestABrokenLinkIsNamedWithATrailingSlashToo(t *testing.T) {
	link := filepath.Join(t.TempDir(), "link")
	if err := os.Symlink("nowhere", link); err != nil {
		t.Fatal(err)
	}
	for _, path := range []string{link, link + "/"} {
		if resolved, err := Resolve(path); err == nil {
			t.Errorf("%s leads to %s", path, resolved)
		}
	}
}
