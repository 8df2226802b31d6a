package subject

import (
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"
	"maragu.dev/goqite"

	"github.com/delayq/delayq"
)

// goqiteSchema is goqite's schema_sqlite.sql, which its users must apply themselves.
const goqiteSchema = `
create table goqite (
  id text primary key default ('m_' || lower(hex(randomblob(16)))),
  created text not null default (strftime('%Y-%m-%dT%H:%M:%fZ')),
  updated text not null default (strftime('%Y-%m-%dT%H:%M:%fZ')),
  queue text not null,
  body blob not null,
  timeout text not null default (strftime('%Y-%m-%dT%H:%M:%fZ')),
  received integer not null default 0,
  priority integer not null default 0
) strict;
create trigger goqite_updated_timestamp after update on goqite begin
  update goqite set updated = strftime('%Y-%m-%dT%H:%M:%fZ') where id = old.id;
end;
create index goqite_queue_priority_created_idx on goqite (queue, priority desc, created);`

// goqitePeer commits one transaction for each call of Schedule, each receive and each acknowledgement.
type goqitePeer struct {
	*peerDatabase
	queue *goqite.Queue
}

func openGoqite(ctx context.Context, _ string) (Subject, error) {
	p, err := openPeerDatabase()
	if err != nil {
		return nil, err
	}
	if _, err := p.db.ExecContext(ctx, goqiteSchema); err != nil {
		return nil, errors.Join(err, p.Close())
	}
	return &goqitePeer{p, goqite.New(goqite.NewOpts{DB: p.db, Name: "bench", Timeout: 15 * time.Minute})}, nil
}

func (g *goqitePeer) Schedule(ctx context.Context, msgs []delayq.Message) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	ctx = context.WithoutCancel(ctx) // the driver would watch the context during each statement
	tx, err := g.db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	for i := range msgs {
		m := goqite.Message{Body: msgs[i].Body}
		if getDelay(&msgs[i]) > 0 {
			m.Delay = max(time.Until(getPeerDueTime(&msgs[i])), 0)
		}
		if err := g.queue.SendTx(ctx, tx, m); err != nil {
			return errors.Join(err, tx.Rollback())
		}
	}
	return tx.Commit()
}

// Consume has the structure of goqite's jobs.Runner, without its encoding of the body.
func (g *goqitePeer) Consume(ctx context.Context, handle func([]byte)) error {
	handlers, ctx := errgroup.WithContext(ctx)
	handlers.SetLimit(fileConcurrency)
	for ctx.Err() == nil {
		m, err := g.queue.ReceiveAndWait(ctx, filePollInterval)
		if err != nil {
			return errors.Join(err, handlers.Wait())
		}
		handlers.Go(func() error {
			handle(m.Body)
			return g.queue.Delete(context.WithoutCancel(ctx), m.ID)
		})
	}
	return handlers.Wait()
}
