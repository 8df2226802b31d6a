-- A file with schema version 1. Every later release must open it, so it must never change.
CREATE TABLE delayq_schema (version INTEGER NOT NULL) STRICT;
INSERT INTO delayq_schema VALUES (1);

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
) STRICT;

-- Times are nanoseconds around 2000-01-01T00:00:00Z, which is 946684800000000000.
INSERT INTO delayq_queues (id, name, uid, last_seq, live_count, dead_count) VALUES (1, 'default', 11, 5, 4, 1), (2, 'other', 22, 6, 1, 0);
INSERT INTO delayq_sessions (handle, session, queue, heartbeat, is_consumer) VALUES (33, 44, 1, 946684740000000000, 1);

-- A waiting message with every field, a ready one with none, and a retry.
INSERT INTO delayq_messages (seq, queue, due, attempt, id, key, header, body) VALUES
	(1, 1, 946688400000000001, 1, x'01010101010101010101010101010101', CAST('waiting' AS BLOB), x'016101310162023200', x'00ff'),
	(2, 1, 946684797000000000, 1, x'02020202020202020202020202020202', NULL, NULL, NULL),
	(3, 1, 946684799000000000, 3, x'03030303030303030303030303030303', CAST('retried' AS BLOB), NULL, NULL),
	(6, 2, 946684799000000000, 1, x'06060606060606060606060606060606', CAST('waiting' AS BLOB), NULL, NULL);
-- A delivery of a process that was killed.
INSERT INTO delayq_messages (seq, queue, is_leased, lease_session, lease_deadline, due, expiry_count, id, key) VALUES
	(4, 1, 1, 44, 946685700000000000, 946684700000000000, 1, x'04040404040404040404040404040404', CAST('leased' AS BLOB));
-- A dead letter whose key has a newer live message.
INSERT INTO delayq_messages (seq, queue, is_dead, due, attempt, dead_lettered_at, id, key, reason, body) VALUES
	(5, 1, 1, 946684600000000000, 10, 946684601000000000, x'05050505050505050505050505050505', CAST('waiting' AS BLOB), CAST('declined' AS BLOB), x'64');
