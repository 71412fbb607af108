package main

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/etcdrescue/etcdrescue/fixtures"
	"github.com/etcdrescue/etcdrescue/internal/sys/progress"
)

// breakDescriptors makes reads fail with EBADF on the files below dir that this
// process has open. Like a stale NFS handle, that says nothing about the data.
func breakDescriptors(t *testing.T, dir string) {
	writeOnly, err := os.OpenFile(os.DevNull, os.O_WRONLY, 0)
	fixtures.Check(t, err)
	defer writeOnly.Close()
	links, err := filepath.Glob("/proc/self/fd/*")
	fixtures.Check(t, err)
	for _, link := range links {
		target, _ := os.Readlink(link) // another test may have closed it
		if strings.HasPrefix(target, dir+"/") {
			number, err := strconv.Atoi(filepath.Base(link))
			fixtures.Check(t, errors.Join(err, unix.Dup3(int(writeOnly.Fd()), number, unix.O_CLOEXEC)))
		}
	}
}

// The reads fail from ever later stages. A command may be done with its source by
// then, but it never passes the failure off as damage.
func TestAFailedReadReachesTheUserFromEveryCommand(t *testing.T) {
	dir, err := filepath.EvalSymlinks(unpacked(t))
	fixtures.Check(t, err)
	eachCommand(t, dir, func(t *testing.T, args []string, out string) {
		if args[0] == "diff" { // an archive would be unpacked before any file is open
			args[2] = unpacked(t)
		}
		usual := execute(t, args...).code
		for failAt, failed := 1, true; failed; failAt *= 2 {
			fixtures.Check(t, os.RemoveAll(out))
			stages := 0
			ctx := progress.With(t.Context(), func(_ string, done, _ int64) {
				if done != 0 {
					return
				}
				stages++
				if stages == failAt {
					breakDescriptors(t, dir)
				}
			})
			var stdout, stderr strings.Builder
			code := newApp(nil, &stdout, &stderr).run(ctx, args)
			failed = code != usual
			if failed || failAt == 1 {
				outcome{t, args, stdout.String(), stderr.String(), code}.exits(exitFailed).says("bad file descriptor").omits("unreadable")
			}
		}
	})
}
