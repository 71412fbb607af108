package verify

import (
	"context"

	"github.com/etcdrescue/etcdrescue/internal/sys/progress"
	"github.com/etcdrescue/etcdrescue/snap/db"
)

// EachFreedPage visits the pages that a checked tree does not use, or with no check, all.
func EachFreedPage(ctx context.Context, file *db.File, check *db.Check, visit func(*db.Page)) error {
	stage := progress.Start(ctx, "searching the db's free pages", file.Size)
	defer stage.End()
	isInUse := func(offset int64) bool { return check != nil && check.Uses(offset, file.PageSize) }
	return file.Pages(ctx, isInUse, func(page *db.Page, _ bool) error {
		stage.Add(int64(len(page.Data)))
		visit(page)
		return nil
	})
}

// EachFreed visits the records of those pages.
func EachFreed(ctx context.Context, file *db.File, check *db.Check, visit func(*db.Record)) error {
	return EachFreedPage(ctx, file, check, func(page *db.Page) { EachRecord(page, visit) })
}

// EachRecord visits the elements of a page that are records of a key.
func EachRecord(page *db.Page, visit func(*db.Record)) {
	var r db.Record
	for _, e := range page.Elements {
		if !page.IsBranch && r.Decode(e) && len(r.Key) > 0 {
			visit(&r)
		}
	}
}
