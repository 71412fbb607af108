package source

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"

	"github.com/etcdrescue/etcdrescue/internal/format/repo"
	"github.com/etcdrescue/etcdrescue/internal/sys/text"
)

var urlStart = regexp.MustCompile(`^[a-zA-Z][a-zA-Z0-9]*://`)

// IsURL reports whether an argument names something that is not on this machine.
func IsURL(arg string) bool { return urlStart.MatchString(arg) }

// addIfHistory reports whether a folder is a history of a repository. A search that starts at
// such a folder finds that history alone.
func (c *contents) addIfHistory(root, dir string) bool {
	_, isHistory := repo.ParseHistory(filepath.Base(dir))
	if dir != root {
		dir = filepath.Dir(dir)
	}
	if isHistory && !slices.ContainsFunc(c.repositories, func(s Source) bool { return s.Location == dir }) {
		c.repositories = append(c.repositories, Source{Kind: Repository, Root: root, Location: dir})
	}
	return isHistory
}

// refuseObject fails for a path within a history, since an object is of no use by itself.
func refuseObject(path string) error {
	if history, found := repo.FindHistory(path); found {
		return fmt.Errorf("it is only a part of a repository; name %s", text.Escape(filepath.Dir(history)))
	}
	return nil
}
