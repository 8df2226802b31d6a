package subject

import (
	"context"
	"database/sql"
	"errors"
	"net/url"
	"os"
	"path/filepath"
	"time"

	"github.com/delayq/delayq"
	_ "github.com/delayq/delayq/sqlite" // sqlite://, and the driver of the peers
)

const (
	// fileConcurrency is the number of concurrent handlers of every subject on SQLite that has several.
	fileConcurrency = 64
	// filePollInterval is the shortest that River accepts. The peers' defaults would be most of their lateness.
	filePollInterval = time.Millisecond
)

// temporaryFile is the path of a database in a directory of its own.
type temporaryFile string

func newTemporaryFile() (temporaryFile, error) {
	directory, err := os.MkdirTemp("", "delayq-bench-sqlite-")
	if err == nil {
		directory, err = filepath.Abs(directory)
	}
	return temporaryFile(filepath.Join(directory, "queue.db")), err
}

func (f temporaryFile) formatURL(scheme, query string) string {
	return (&url.URL{Scheme: scheme, Path: string(f), RawQuery: query}).String()
}

func (f temporaryFile) remove() error { return os.RemoveAll(filepath.Dir(string(f))) }

// openFile opens the queue at the URL addr and leaves it in place, or else a queue in a temporary file.
func (b backend) openFile(ctx context.Context, addr string) (Subject, error) {
	if b.url = addr; addr == "" {
		file, err := newTemporaryFile()
		if err != nil {
			return nil, err
		}
		b.url, b.removeStorage = file.formatURL("sqlite", ""), file.remove
	}
	return b.openQueue(ctx)
}

// peerDatabase is a temporary database with the durability and the cache size of the sqlite backend.
type peerDatabase struct {
	unsupportedMethods
	file temporaryFile
	db   *sql.DB
}

func openPeerDatabase() (*peerDatabase, error) {
	file, err := newTemporaryFile()
	if err != nil {
		return nil, err
	}
	db, err := sql.Open("sqlite", file.formatURL("file", url.Values{
		"_txlock": {"immediate"},
		"_pragma": {"journal_mode(WAL)", "synchronous(FULL)", "fullfsync(ON)", "cache_size(-16384)", "temp_store(MEMORY)"},
	}.Encode()))
	if err != nil {
		return nil, errors.Join(err, file.remove())
	}
	db.SetMaxOpenConns(1) // as the documentation of both peers advises
	return &peerDatabase{file: file, db: db}, nil
}

func (p *peerDatabase) Close() error { return errors.Join(p.db.Close(), p.file.remove()) }

// getPeerDueTime rounds up to the millisecond, which is the precision that both peers store.
func getPeerDueTime(m *delayq.Message) time.Time {
	return m.Due(time.Now()).Add(time.Millisecond - 1).Truncate(time.Millisecond)
}
