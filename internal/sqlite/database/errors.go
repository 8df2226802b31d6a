package database

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/delayq/delayq"
)

// ErrLocked means that a write failed because of another connection's transaction.
var ErrLocked = errors.New("another connection holds the database's write lock")

var errNotDatabase = errors.New("the file is not a SQLite database")

// getResultCode returns SQLite's primary result code, or 0.
func getResultCode(err error) int {
	if e, ok := errors.AsType[*sqlite.Error](err); ok {
		return e.Code() & 0xff
	}
	return 0
}

func isBusy(err error) bool { return getResultCode(err) == sqlite3.SQLITE_BUSY }

// DescribeError adds the path and the cause to a failure of the database. It returns nil for nil.
func DescribeError(path string, err error) error {
	switch getResultCode(err) {
	case sqlite3.SQLITE_BUSY:
		err = explainLockFailure(err)
	case sqlite3.SQLITE_FULL:
		err = fmt.Errorf("%w: the disk is full: %w", delayq.ErrFull, err)
	case sqlite3.SQLITE_IOERR:
		err = fmt.Errorf("a read or write failed, as it does on a full disk or at a file size limit: %w", err)
	case sqlite3.SQLITE_READONLY:
		err = fmt.Errorf("the file, its -wal or -shm file, or its directory is read-only: %w", err)
	case sqlite3.SQLITE_NOTADB:
		err = fmt.Errorf("%w: %w", errNotDatabase, err)
	case sqlite3.SQLITE_CANTOPEN:
		err = explainOpenFailure(path, err)
	}
	if err == nil {
		return nil
	}
	return fmt.Errorf("delayq: database %q: %w", path, err)
}

func explainLockFailure(err error) error {
	if e, _ := errors.AsType[*sqlite.Error](err); e.Code() == sqlite3.SQLITE_BUSY_SNAPSHOT {
		return fmt.Errorf("%w, or has committed since this transaction first read: begin it with _txlock=immediate: %w", ErrLocked, err)
	}
	return fmt.Errorf("%w: %w", ErrLocked, err)
}

// explainOpenFailure never opens the file, because closing it would release SQLite's locks.
func explainOpenFailure(path string, err error) error {
	if _, directoryErr := os.Stat(filepath.Dir(path)); directoryErr != nil {
		return fmt.Errorf("its directory is missing or inaccessible: %w", directoryErr)
	}
	if info, statErr := os.Stat(path); statErr == nil && info.IsDir() {
		return errors.New("the path is a directory")
	}
	return fmt.Errorf("the file or its directory is read-only or inaccessible: %w", err)
}
