package admin

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"iter"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/diagnosis"
	"github.com/delayq/delayq/internal/sqlite/store"
	"github.com/delayq/delayq/sqlite"
)

// logWarningBytes is twice the size at which a writer resets the write-ahead log.
const logWarningBytes = 128 << 20

// doctor holds what each check has found for the later ones.
type doctor struct {
	*Queue
	fileExists bool
	// schemaVersion is 0 if the file has no schema.
	schemaVersion int
}

// Doctor yields the result of each check, and applies timeout to each. It creates no database,
// table or queue, and consumes no message.
func (q *Queue) Doctor(ctx context.Context, timeout time.Duration) iter.Seq[diagnosis.CheckResult] {
	return func(yield func(diagnosis.CheckResult) bool) {
		d := &doctor{Queue: q}
		for _, check := range []struct {
			name       string
			run        func(context.Context) diagnosis.CheckResult
			isRequired bool // by the later checks
		}{
			{"file", d.checkFile, true},
			{"schema", d.checkSchema, true},
			{"log", d.checkLog, false}, // before a write can reset it
			{"integrity", d.checkIntegrity, true},
			{"write", d.checkWrite, false},
		} {
			checkCtx, cancel := q.clock.WithTimeout(ctx, timeout)
			result := check.run(checkCtx)
			cancel()
			if result.Check = check.name; ctx.Err() != nil || !yield(result) || (check.isRequired && result.Status == diagnosis.Failed) {
				return
			}
		}
		checkCtx, cancel := q.clock.WithTimeout(ctx, timeout)
		defer cancel()
		for _, result := range d.checkBacklog(checkCtx) {
			if ctx.Err() != nil || !yield(result) {
				return
			}
		}
	}
}

func newResult(status diagnosis.Status, fix, format string, args ...any) diagnosis.CheckResult {
	return diagnosis.CheckResult{Status: status, Fix: fix, Detail: strings.ReplaceAll(fmt.Sprintf(format, args...), "delayq: ", "")}
}

func newPassedResult(format string, args ...any) diagnosis.CheckResult {
	return newResult(diagnosis.Passed, "", format, args...)
}

func newFailedResult(err error, fix string) diagnosis.CheckResult {
	return newResult(diagnosis.Failed, fix, "%v", err)
}

const fixMissingQueue = `declare=false needs it to exist: check the URL, or run "delayq provision" with it`

// describeMissing is the result for a file or a queue that does not exist.
func (d *doctor) describeMissing(subject string) diagnosis.CheckResult {
	if d.Config.MustExist {
		return newResult(diagnosis.Failed, fixMissingQueue, "%s does not exist", subject)
	}
	return newPassedResult("%s does not exist yet; it is created on first use", subject)
}

func (d *doctor) checkFile(ctx context.Context) diagnosis.CheckResult {
	info, err := os.Stat(d.Config.Path)
	if errors.Is(err, fs.ErrNotExist) {
		if _, err := os.Stat(filepath.Dir(d.Config.Path)); err != nil {
			return newFailedResult(fmt.Errorf("the directory is missing: %w", err), "create the directory, or correct the path in the URL")
		}
		return d.describeMissing(fmt.Sprintf("%q", d.Config.Path))
	}
	var version string
	if err == nil {
		err = d.file.Read(ctx, func(s *store.Statements) {
			s.NewQuery(`SELECT sqlite_version(), count(*) FROM sqlite_schema`).ScanRow(&version, new(int))
		})
	}
	if err != nil {
		return newFailedResult(err, "check the path in the URL, and that this user may read and write the file and its directory")
	}
	d.fileExists = true
	return newPassedResult("%q has %s, and opens with SQLite %s", d.Config.Path, humanize.IBytes(uint64(info.Size())), version)
}

var skippedForMissingFile = newResult(diagnosis.Skipped, "", "the file does not exist")

func (d *doctor) checkSchema(ctx context.Context) diagnosis.CheckResult {
	if !d.fileExists {
		return skippedForMissingFile
	}
	var queueExists bool
	if err := d.file.Read(ctx, func(s *store.Statements) {
		d.schemaVersion = s.ReadSchemaVersion()
		_, queueExists = s.FindQueue(d.Config.Queue)
	}); err != nil {
		return newFailedResult(err, "use the release of delayq that last wrote the file, or a later one")
	}
	if !queueExists {
		return d.describeMissing(fmt.Sprintf("queue %q", d.Config.Queue))
	}
	return newPassedResult("version %d, and queue %q exists", d.schemaVersion, d.Config.Queue)
}

func (d *doctor) checkLog(context.Context) diagnosis.CheckResult {
	if !d.fileExists {
		return skippedForMissingFile
	}
	info, err := os.Stat(d.Config.Path + "-wal")
	if errors.Is(err, fs.ErrNotExist) {
		return newPassedResult("there is no write-ahead log")
	} else if err != nil {
		return newResult(diagnosis.Skipped, "", "%v", err)
	}
	result := newPassedResult("the write-ahead log has %s", humanize.IBytes(uint64(info.Size())))
	if info.Size() > logWarningBytes {
		result.Status, result.Fix = diagnosis.Warned, "end the long read transaction that keeps SQLite from resetting the log; never delete the -wal file"
	}
	return result
}

func (d *doctor) checkIntegrity(ctx context.Context) diagnosis.CheckResult {
	if !d.fileExists {
		return skippedForMissingFile
	}
	var finding string
	err := d.file.Read(ctx, func(s *store.Statements) {
		s.Ctx = ctx
		s.NewQuery(`PRAGMA quick_check(1)`).ScanRow(&finding)
	})
	switch {
	case err == nil && finding == "ok":
		return newPassedResult("quick_check found no corruption")
	case ctx.Err() != nil:
		return newResult(diagnosis.Warned, "raise --timeout", "quick_check, which reads the whole file, timed out")
	case err == nil:
		err = fmt.Errorf("the file is corrupt: %s", strings.Join(strings.Fields(finding), " "))
	}
	return newFailedResult(err, "stop the file's users, and restore a backup or run .recover in the sqlite3 shell")
}

func (d *doctor) checkWrite(ctx context.Context) diagnosis.CheckResult {
	const fixAccess = "free disk space, and let this user write the file and its directory"
	if d.schemaVersion == 0 { // a transaction would create the file, or switch it to write-ahead logging
		probe, err := os.CreateTemp(filepath.Dir(d.Config.Path), ".delayq-doctor-")
		if err == nil {
			err = errors.Join(probe.Close(), os.Remove(probe.Name()))
		}
		if err != nil {
			return newFailedResult(err, fixAccess)
		}
		return newPassedResult("the directory is writable")
	}
	start := d.clock.Now()
	switch err := d.runTransaction(ctx, func(t *store.Transaction) {
		for range 2 { // SQLite writes no page for a value that does not change
			t.Exec(`UPDATE delayq_schema SET version = -version`)
		}
	}); {
	case errors.Is(err, sqlite.ErrLocked):
		return newFailedResult(err, "shorten the write transactions of the file's other users, or raise lock_timeout")
	case err != nil:
		return newFailedResult(err, fixAccess)
	}
	return newPassedResult("a synced transaction took %v", d.clock.Since(start).Round(100*time.Microsecond))
}

func (d *doctor) checkBacklog(ctx context.Context) []diagnosis.CheckResult {
	if d.schemaVersion > 0 && d.schemaVersion < store.SchemaVersion {
		return diagnosis.SkipBacklog("reading it would migrate the schema from version %d, and running processes may need that version", d.schemaVersion)
	}
	cfg := d.Config
	cfg.MustExist = true
	var stats delayq.Stats
	q, err := sqlite.Open(ctx, cfg, delayq.WithClock(d.clock))
	if err == nil {
		stats, err = q.Stats(ctx)
		err = errors.Join(err, q.Close())
	}
	if errors.Is(err, sqlite.ErrNoQueue) {
		return diagnosis.SkipBacklog("queue %q does not exist", cfg.Queue)
	} else if err != nil {
		return diagnosis.SkipBacklog("cannot read the queue's statistics: %s", newFailedResult(err, "").Detail)
	}
	return diagnosis.EvaluateBacklog(stats, d.clock.Now(), "file")
}
