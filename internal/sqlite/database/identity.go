package database

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync/atomic"
)

var errFileReplaced = errors.New("the file was deleted, moved or replaced while it was open: move it back, or close all its handles and open it again")

// identity detects that a path no longer names the file that was opened, which SQLite would
// continue to use. It is safe for concurrent use.
type identity struct {
	path string
	// info is of the file that the first connection opened.
	info atomic.Pointer[fs.FileInfo]
}

// record follows each successful connection.
func (i *identity) record() error {
	info, err := os.Stat(i.path)
	if err == nil {
		i.info.CompareAndSwap(nil, &info)
	}
	return err
}

// verify returns nil before the first call of record.
func (i *identity) verify() error {
	expected := i.info.Load()
	if expected == nil {
		return nil
	}
	switch actual, err := os.Stat(i.path); {
	case errors.Is(err, fs.ErrNotExist), err == nil && !os.SameFile(actual, *expected):
		return errFileReplaced
	case err != nil:
		return fmt.Errorf("the file is inaccessible: %w", err)
	}
	return nil
}
