// Package carve finds deleted data dirs on a raw disk, with no help from its file system.
//
// It works in four steps:
//
//  1. Scan (scan.go). One pass notes every sector that begins a bbolt page or a
//     .snap file, and every run of WAL records that pass their CRC.
//  2. Logs (follow.go, log.go). The CRC chain tells which block continues a
//     segment. Pieces with a hole between them are joined only on evidence.
//  3. Dbs (tree.go, choose.go, proof.go). From a page that lists etcd's buckets,
//     each branch names the number and the first key of its children.
//  4. Members (member.go, pairing.go). A db belongs to a log if the log holds the
//     puts that made the db's newest records. IDs alone prove nothing, because
//     an etcd that starts again on an empty dir has the same ones.
//
// Each page is written at its own number, with zeros where none was found, so
// the usual readers see what is lost. What they cannot see is in a [Record].
package carve
