package database

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"modernc.org/sqlite"

	"github.com/delayq/delayq/internal/sqlite/store"
)

// connection is one SQLite connection, for one goroutine at a time.
type connection struct {
	*store.Statements
	pool *sql.DB
	conn *sql.Conn
}

// connect opens an absolute path. parameters are those of the driver and of SQLite's URIs.
func connect(path string, parameters url.Values) (*connection, error) {
	if info, err := os.Stat(path); err == nil && info.Mode().IsRegular() && info.Size() == 1 { // SQLite would overwrite it as empty
		return nil, errNotDatabase
	}
	uri := url.URL{Scheme: "file", Path: "/" + strings.TrimPrefix(filepath.ToSlash(path), "/"), RawQuery: parameters.Encode()}
	connector, err := sqlite.NewConnector(uri.String())
	if err != nil {
		return nil, err
	}
	pool := sql.OpenDB(connector)
	conn, err := pool.Conn(context.Background())
	if err != nil {
		_ = pool.Close() // it has no connection
		return nil, err
	}
	c := &connection{Statements: store.NewStatements(conn), pool: pool, conn: conn}
	if err := conn.Raw(requireWritable); err != nil {
		c.close()
		return nil, err
	}
	return c, nil
}

// requireWritable must precede the first read, which would create -wal and -shm files with
// permissions that fail every later writer.
func requireWritable(driverConn any) error {
	isReadOnly, err := driverConn.(interface{ IsReadOnly(string) (bool, error) }).IsReadOnly("main")
	if isReadOnly {
		return errors.New("the file is read-only, and even a reader needs write permission")
	}
	return err
}

// setPragma prepares its statement each time, because many pragmas take effect at that step.
func (c *connection) setPragma(name string, value any) {
	if !c.HasFailed() {
		_, err := c.conn.ExecContext(context.Background(), fmt.Sprintf("PRAGMA %s = %v", name, value))
		c.Fail(err)
	}
}

// close rolls back any transaction. It does nothing for nil.
func (c *connection) close() {
	if c != nil {
		c.Close()
		_ = c.conn.Close() // every commit is already in the file
		_ = c.pool.Close()
	}
}
