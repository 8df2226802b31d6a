// Package database is a process's access to one SQLite file. One goroutine commits all
// writes in groups and maintains the file, and reads use other connections.
package database

import (
	"context"
	"fmt"
	"net/url"
	"path/filepath"
	"sync"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/handlerctx"
	"github.com/delayq/delayq/internal/sqlite/store"
)

const readerCount = 4

// File is safe for concurrent use. It connects on first use, and again after a failure.
type File struct {
	// Path is absolute.
	Path string

	identity *identity
	inbox    *inbox
	watchers *watchers
	// readers holds readerCount connections, of which those that are not open are nil.
	readers         chan *connection
	closing, closed chan struct{}
	// referenceCount is guarded by the registry's lock.
	referenceCount int
}

var registry = struct {
	sync.Mutex
	files map[string]*File
}{files: map[string]*File{}}

// Acquire returns the process's File for path. Each call needs one Release.
func Acquire(path string) (*File, error) {
	absolutePath, err := filepath.Abs(path)
	if err != nil {
		return nil, DescribeError(path, err)
	}
	if target, err := filepath.EvalSymlinks(absolutePath); err == nil { // SQLite keeps the log beside the target
		absolutePath = target
	} else if directory, err := filepath.EvalSymlinks(filepath.Dir(absolutePath)); err == nil { // the file may not exist yet
		absolutePath = filepath.Join(directory, filepath.Base(absolutePath))
	}
	registry.Lock()
	defer registry.Unlock()
	f := registry.files[absolutePath]
	if f == nil {
		f = &File{
			Path: absolutePath, identity: &identity{path: absolutePath}, inbox: newInbox(), watchers: &watchers{active: map[*Watcher]struct{}{}},
			readers: make(chan *connection, readerCount), closing: make(chan struct{}), closed: make(chan struct{}),
		}
		for range readerCount {
			f.readers <- nil
		}
		registry.files[absolutePath] = f
		go func() {
			defer close(f.closed)
			(&writer{path: absolutePath, identity: f.identity, inbox: f.inbox, watchers: f.watchers}).run(f.closing)
		}()
	}
	f.referenceCount++
	return f, nil
}

// Release closes the connections if it ends the last use.
func (f *File) Release() {
	registry.Lock()
	f.referenceCount--
	isLast := f.referenceCount == 0
	if isLast {
		delete(registry.files, f.Path)
	}
	registry.Unlock()
	if isLast {
		// In sequence, because only a connection that closes alone copies the log into the file.
		for range readerCount {
			(<-f.readers).close()
		}
		close(f.closing)
		<-f.closed
	}
}

// Read calls read in a read transaction, which must be short.
func (f *File) Read(ctx context.Context, read func(*store.Statements)) (err error) {
	var c *connection
	select {
	case c = <-f.readers:
	case <-f.closing:
		return delayq.ErrClosed
	case <-ctx.Done():
		return ctx.Err()
	}
	if err = f.identity.verify(); err == nil && c == nil {
		// A reader waits only while another process opens, closes or recovers the file.
		c, err = connect(f.Path, url.Values{"mode": {"rw"}, "_pragma": {fmt.Sprintf("busy_timeout(%d)", DefaultLockTimeout.Milliseconds())}})
		if err == nil {
			err = f.identity.record()
		}
	}
	if err == nil {
		c.Exec(`BEGIN`)
		read(c.Statements)
		c.Ctx = context.Background()
		c.Exec(`COMMIT`)
		err = c.TakeError()
	}
	if err != nil {
		c.close()
		c = nil
	}
	f.readers <- c
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return DescribeError(f.Path, err)
}

// Write returns when op has been committed or has failed. If ctx ends first, op never runs;
// once it has started, Write waits for the result. After an error, nothing has changed.
func (f *File) Write(ctx context.Context, op *Operation) error {
	f.inbox.submit(op)
	handlerctx.YieldSlot(ctx) // every later write follows op
	err := delayq.ErrClosed
	select {
	case <-op.done:
		return op.err
	case <-op.Cancel:
	case <-ctx.Done():
		err = f.DescribeTimeout(ctx.Err())
	}
	if op.abandon() {
		return err
	}
	<-op.done
	return op.err
}

// DescribeTimeout adds ErrLocked to a deadline error while the writer waits for the lock.
func (f *File) DescribeTimeout(err error) error {
	if err == context.DeadlineExceeded && f.inbox.isBlocked.Load() { //nolint:errorlint // it is a context's own error
		return fmt.Errorf("%w: %w", err, DescribeError(f.Path, ErrLocked))
	}
	return err
}

// Watch has w notified until the returned function is called.
func (f *File) Watch(w *Watcher) (stop func()) { return f.watchers.add(w) }
