package store

import (
	"errors"
	"fmt"
	"math/rand/v2"
)

// SchemaVersion is the version that this release reads and writes.
const SchemaVersion = len(migrations)

// migrations holds the script that leads to each version from the one before.
var migrations = [...]string{`
CREATE TABLE delayq_schema (version INTEGER NOT NULL) STRICT;
INSERT INTO delayq_schema VALUES (0);

CREATE TABLE delayq_queues (
	id         INTEGER PRIMARY KEY AUTOINCREMENT,
	name       TEXT NOT NULL UNIQUE,
	uid        INTEGER NOT NULL,
	last_seq   INTEGER NOT NULL DEFAULT 0,
	live_count INTEGER NOT NULL DEFAULT 0,
	dead_count INTEGER NOT NULL DEFAULT 0
) STRICT;

CREATE TABLE delayq_messages (
	seq              INTEGER PRIMARY KEY,
	queue            INTEGER NOT NULL,
	is_dead          INTEGER NOT NULL DEFAULT 0,
	is_leased        INTEGER NOT NULL DEFAULT 0,
	lease_session    INTEGER NOT NULL DEFAULT 9223372036854775807,
	lease_deadline   INTEGER NOT NULL DEFAULT 9223372036854775807,
	due              INTEGER NOT NULL,
	attempt          INTEGER NOT NULL DEFAULT 1,
	expiry_count     INTEGER NOT NULL DEFAULT 0,
	dead_lettered_at INTEGER NOT NULL DEFAULT 0,
	id               BLOB NOT NULL,
	key              BLOB,
	reason           BLOB,
	header           BLOB,
	body             BLOB
) STRICT;
CREATE INDEX delayq_by_due ON delayq_messages (queue, due) WHERE is_dead = 0 AND is_leased = 0;
CREATE INDEX delayq_by_deadline ON delayq_messages (queue, lease_deadline) WHERE is_leased = 1;
CREATE INDEX delayq_dead_letters ON delayq_messages (queue) WHERE is_dead = 1 AND is_leased = 0;
CREATE UNIQUE INDEX delayq_by_key ON delayq_messages (queue, key) WHERE key IS NOT NULL AND is_dead = 0;

CREATE TABLE delayq_sessions (
	handle      INTEGER PRIMARY KEY,
	session     INTEGER NOT NULL,
	queue       INTEGER NOT NULL,
	heartbeat   INTEGER NOT NULL,
	is_consumer INTEGER NOT NULL
) STRICT;

CREATE TABLE delayq_imports (
	queue      INTEGER NOT NULL,
	source_uid INTEGER NOT NULL,
	revision   INTEGER NOT NULL,
	row_ids    BLOB,
	PRIMARY KEY (queue, source_uid)
) STRICT;`, `
ALTER TABLE delayq_messages ADD COLUMN type TEXT;
ALTER TABLE delayq_messages ADD COLUMN cron TEXT;
ALTER TABLE delayq_messages ADD COLUMN instant INTEGER;
CREATE INDEX delayq_schedules ON delayq_messages (queue, due) WHERE cron IS NOT NULL;`,
}

// Each of these selects one queue's rows through one index. The queue's ID is parameter 1.
const (
	fromPending     = ` delayq_messages INDEXED BY delayq_by_due `
	wherePending    = ` WHERE queue = ?1 AND is_dead = 0 AND is_leased = 0 `
	fromLeased      = ` delayq_messages INDEXED BY delayq_by_deadline `
	whereLeased     = ` WHERE queue = ?1 AND is_leased = 1 `
	fromDeadLetters = ` delayq_messages INDEXED BY delayq_dead_letters `
	whereDeadLetter = ` WHERE queue = ?1 AND is_dead = 1 AND is_leased = 0 `
	fromKeyed       = ` delayq_messages INDEXED BY delayq_by_key `
	whereKeyed      = ` WHERE queue = ?1 AND key IS NOT NULL AND is_dead = 0 `
	fromSchedules   = ` delayq_messages INDEXED BY delayq_schedules `
	whereSchedule   = ` WHERE queue = ?1 AND cron IS NOT NULL `
)

// ErrNoQueue means that the file has no queue of that name.
var ErrNoQueue = errors.New("the queue does not exist")

// QueueID identifies a queue.
type QueueID struct {
	// Number is unique in its file, and UID among all files.
	Number, UID int64
}

// ReadSchemaVersion returns 0 if the file has no schema. It fails if the version is too high.
func (s *Statements) ReadSchemaVersion() (version int) {
	if s.NewQuery(`SELECT count(*) FROM sqlite_schema WHERE name = 'delayq_schema'`).GetInteger() > 0 {
		s.NewQuery(`SELECT version FROM delayq_schema`).ScanRow(&version)
	}
	s.checkSchemaVersion(version)
	return version
}

func (s *Statements) checkSchemaVersion(version int) {
	if version > SchemaVersion {
		s.Fail(fmt.Errorf("the file has schema version %d, and this release reads up to version %d: upgrade delayq", version, SchemaVersion))
	}
}

// FindQueue reports whether the file has the queue. Its schema may need MigrateSchema.
func (s *Statements) FindQueue(name string) (id QueueID, found bool) {
	found = s.ReadSchemaVersion() > 0 && s.NewQuery(`SELECT id, uid FROM delayq_queues WHERE name = ?`, name).ScanRow(&id.Number, &id.UID)
	return id, found
}

// MigrateSchema creates the schema, or brings it to SchemaVersion.
func (t *Transaction) MigrateSchema() {
	for version := t.ReadSchemaVersion(); version < SchemaVersion; version++ {
		t.Exec(migrations[version])
		t.Exec(`UPDATE delayq_schema SET version = ?`, version+1)
	}
}

// CreateQueue migrates the schema, and adds the queue unless it exists.
func (t *Transaction) CreateQueue(name string) QueueID {
	t.MigrateSchema()
	id, found := t.FindQueue(name)
	if !found {
		t.Exec(`INSERT INTO delayq_queues (name, uid) VALUES (?, ?)`, name, rand.Int64())
		id, _ = t.FindQueue(name)
	}
	return id
}
