// Package wal reads etcd's write-ahead log, sound or damaged. It never writes
// or locks, and its memory follows the largest record.
//
// A segment is a run of frames, each aligned to eight bytes:
//
//	+-----------------+------------------------------------+---------+
//	| length word (8) | record: 1 type, 2 crc, 3 data      | padding |
//	+-----------------+------------------------------------+---------+
//
// The word is little-endian. Its low 56 bits are the record's length, and if
// bit 63 is set, bits 56 to 58 count the padding. The crc is a CRC-32C that
// runs over the data of all records so far; it covers neither type nor length.
// A segment opens with a record that holds the previous segment's last value.
//
// [Segment.Scan] gives the log as written. [Read] gives the log as raft sees
// it: a later entry voids everything from its index on, and a snapshot from
// the leader makes the log jump. [OpenDir] opens a WAL folder and reads it so.
//
// Damage is a result, not an error: the reader notes it, finds the next good
// record and goes on. Callers must look at [Log.Damage] and [Log.Runs] before
// they treat a log as whole, and must copy any bytes that they keep past the
// callback that received them.
//
// A bad sector (EIO) and a file that ends too soon are damage. Any other failed
// read is an error, and so is a panic on one of the package's own goroutines.
package wal
