package admin

import (
	"context"
	"fmt"
	"math"
	"os"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/driver"
	"github.com/delayq/delayq/internal/sqlite/store"
)

// Migration moves the messages of a queue to another queue, a batch at a time. It deletes
// each batch from the source only after the target has stored it.
type Migration struct {
	Source  *Queue
	RunStep StepRunner
	// OnProgress is called after each batch.
	OnProgress func()
	// OnKeyInUse is called for each message that stays in the source because its key is live in the target.
	OnKeyInUse func(delayq.MessageInfo)

	// MovedCount is the number of messages, including dead letters, that were deleted from the source.
	MovedCount int
	// RemainingCount is the number of messages that the source had after the last step.
	RemainingCount int
	// HasStarted means that a batch may have been stored in the target.
	HasStarted bool
}

// importFunc is driver.Importer's method. rows has the source's row for each of msgs.
type importFunc func(ctx context.Context, msgs []delayq.MessageInfo, rows []store.RowID) (keyInUse []bool, err error)

// CheckSource must precede a move. It returns sqlite.ErrNoQueue, or ErrInUse if the source has a receiver.
func (m *Migration) CheckSource(ctx context.Context) error {
	if err := m.RunStep(ctx, m.Source.refreshUsage); err != nil {
		return err
	}
	return m.deleteRows(ctx, nil)
}

// MoveToBroker stores the last batch of an interrupted migration again, because a broker has no record of it.
func (m *Migration) MoveToBroker(ctx context.Context, target driver.Importer) error {
	return m.moveMessages(ctx, func(ctx context.Context, msgs []delayq.MessageInfo, _ []store.RowID) ([]bool, error) {
		return target.ImportMessages(ctx, msgs)
	})
}

// MoveToFile stores no message twice. The target commits a store.ImportRecord with each batch,
// so the next migration can delete that batch from the source, even if it has been consumed since.
func (m *Migration) MoveToFile(ctx context.Context, target *Queue) error {
	source := m.Source
	if isSameFile(source.Config.Path, target.Config.Path) && source.Config.Queue == target.Config.Queue {
		return fmt.Errorf("%w: the source and the target are both %v", delayq.ErrInvalid, source)
	}
	openTarget := target.Provision
	if target.Config.MustExist {
		openTarget = target.resolveID
	}
	if err := m.RunStep(ctx, openTarget); err != nil {
		return err
	}
	var record store.ImportRecord
	if err := m.RunStep(ctx, func(ctx context.Context) error {
		return target.changeQueue(ctx, func(queue *store.Queue, _ int64) { record = queue.ReadImportRecord(source.id) })
	}); err != nil {
		return err
	}
	if err := m.deleteRows(ctx, record.Rows); err != nil {
		return err
	}
	importBatch := func(ctx context.Context, msgs []delayq.MessageInfo, rows []store.RowID) ([]bool, error) {
		keyInUse, isStale := make([]bool, len(msgs)), false
		err := target.changeQueue(ctx, func(queue *store.Queue, now int64) {
			if isStale = queue.ReadImportRecord(source.id).Revision != record.Revision; isStale {
				return
			}
			for i := range msgs {
				keyInUse[i] = !queue.ImportMessage(&msgs[i], now)
			}
			queue.WriteImportRecord(source.id, store.ImportRecord{Revision: record.Revision + 1, Rows: selectStoredRows(rows, keyInUse)})
		})
		if record.Revision++; err == nil && isStale {
			err = fmt.Errorf("%v %w: another migration is moving it to the same target", source, ErrInUse)
		}
		return keyInUse, err
	}
	if err := m.moveMessages(ctx, importBatch); err != nil {
		return err
	}
	// An empty record lets a restored backup of the source be migrated in full.
	return m.RunStep(ctx, func(ctx context.Context) error {
		_, err := importBatch(ctx, nil, nil)
		return err
	})
}

func isSameFile(path, otherPath string) bool {
	info, err := os.Stat(path)
	otherInfo, otherErr := os.Stat(otherPath)
	return err == nil && otherErr == nil && os.SameFile(info, otherInfo)
}

func selectStoredRows(rows []store.RowID, keyInUse []bool) (stored []store.RowID) {
	for i, row := range rows {
		if !keyInUse[i] {
			stored = append(stored, row)
		}
	}
	return stored
}

// moveMessages moves the live messages in order of delivery, and then the dead letters.
func (m *Migration) moveMessages(ctx context.Context, importBatch importFunc) error {
	for _, state := range []delayq.State{0, delayq.StateDead} {
		query := driver.ListQuery{State: state, IncludeUnkeyed: true, DueFrom: math.MinInt64, DueBefore: math.MaxInt64, After: driver.Position{Time: math.MinInt64}}
		for page := (driver.Page{}); !page.IsLast; query.After, query.PageIndex = page.Next, query.PageIndex+1 {
			err := m.RunStep(ctx, func(ctx context.Context) error {
				return m.Source.readQueue(ctx, func(view store.View) { page = view.ListMessages(&query) })
			})
			if err == nil && len(page.Messages) > 0 {
				err = m.moveBatch(ctx, page.Messages, importBatch)
			}
			if err != nil {
				return err
			}
		}
	}
	return m.deleteRows(ctx, nil)
}

func (m *Migration) moveBatch(ctx context.Context, batch []driver.ListedMessage, importBatch importFunc) error {
	msgs, rows := make([]delayq.MessageInfo, len(batch)), make([]store.RowID, len(batch))
	for i, listed := range batch {
		msgs[i], rows[i] = listed.MessageInfo, store.RowID{Seq: int64(listed.Position.Seq), ID: listed.ID}
	}
	if err := ctx.Err(); err != nil {
		return err
	}
	// An interrupt waits for the end of the batch, so that it causes no duplicate on a broker.
	ctx, m.HasStarted = context.WithoutCancel(ctx), true
	var keyInUse []bool
	if err := m.RunStep(ctx, func(ctx context.Context) (err error) {
		keyInUse, err = importBatch(ctx, msgs, rows)
		return err
	}); err != nil {
		return err
	}
	for i, isInUse := range keyInUse {
		if isInUse {
			m.OnKeyInUse(msgs[i])
		}
	}
	defer m.OnProgress()
	return m.deleteRows(ctx, selectStoredRows(rows, keyInUse))
}

// deleteRows deletes rows from the source. It then returns ErrInUse if a receiver could deliver the next batch.
func (m *Migration) deleteRows(ctx context.Context, rows []store.RowID) error {
	var deletedCount int
	var usage store.Usage
	if err := m.RunStep(ctx, func(ctx context.Context) error {
		return m.Source.changeQueue(ctx, func(queue *store.Queue, _ int64) {
			deletedCount = queue.DeleteRows(rows)
			usage = queue.ReadUsage()
		})
	}); err != nil {
		return err
	}
	m.MovedCount, m.RemainingCount = m.MovedCount+deletedCount, usage.MessageCount
	if usage.ReceiverCount+usage.LeaseCount > 0 {
		return fmt.Errorf("%v %w (receivers: %d, leased messages: %d): stop its receivers first, and wait 15 s after one has crashed",
			m.Source, ErrInUse, usage.ReceiverCount, usage.LeaseCount)
	}
	return nil
}

// readQueue calls read in a read transaction. The queue's ID must be resolved.
func (q *Queue) readQueue(ctx context.Context, read func(store.View)) error {
	return q.file.Read(ctx, func(s *store.Statements) { read(store.View{Statements: s, ID: q.id, Now: q.clock.Now().UnixNano()}) })
}
