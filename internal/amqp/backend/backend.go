// Package backend constructs, connects and closes the components of a handle on
// RabbitMQ. It is the driver of both the rabbit and plugin backends.
package backend

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/url"
	"time"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/browser"
	"github.com/delayq/delayq/internal/amqp/consumer"
	"github.com/delayq/delayq/internal/amqp/control"
	"github.com/delayq/delayq/internal/amqp/inspector"
	"github.com/delayq/delayq/internal/amqp/keystream"
	"github.com/delayq/delayq/internal/amqp/pool"
	"github.com/delayq/delayq/internal/amqp/producer"
	"github.com/delayq/delayq/internal/amqp/publisher"
	"github.com/delayq/delayq/internal/amqp/reconnect"
	"github.com/delayq/delayq/internal/amqp/recovery"
	"github.com/delayq/delayq/internal/amqp/renewal"
	"github.com/delayq/delayq/internal/amqp/restore"
	"github.com/delayq/delayq/internal/amqp/stall"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/amqp/wire"
	"github.com/delayq/delayq/internal/driver"
	"github.com/delayq/delayq/internal/wait"
)

// Register makes a backend's URL schemes known to delayq.Open and topology.ParseQueueSpec. Call it from init.
func Register(newStrategy topology.NewDelayStrategy, schemes ...string) {
	for _, scheme := range schemes {
		topology.RegisterScheme(scheme, newStrategy)
		delayq.Register(scheme, func(ctx context.Context, u *url.URL, opts ...delayq.Option) (delayq.Delayer, error) {
			return Open(ctx, topology.Config{URL: u.String()}, newStrategy, opts...)
		})
	}
}

// Open connects, declares the topology and returns the handle. It does not wait
// through an outage, so that a wrong address fails at once.
func Open(ctx context.Context, cfg topology.Config, newStrategy topology.NewDelayStrategy, opts ...delayq.Option) (delayq.Delayer, error) {
	spec, err := topology.NewQueueSpec(cfg, newStrategy)
	if err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	options := delayq.NewOptions(opts...)
	log := options.Logger.With("queue", spec.Config.Queue)
	b := newBackend(spec, options, log)
	if err := b.declareTopology(ctx, log); err != nil {
		_ = b.Close()
		return nil, fmt.Errorf("delayq: open queue %q: %w", spec.Config.Queue, spec.AddRemediation(err))
	}
	return driver.NewDelayer(b, options.Clock), nil
}

type backend struct {
	spec        *topology.QueueSpec
	connections *reconnect.Group
	producer    *producer.Producer
	live, dead  receiver
	recoverer   *recovery.Recoverer
	inspector   *inspector.Inspector
	stalls      *stall.Detector
	liveBrowser *browser.Live
	deadBrowser *browser.Dead
	// maintenance carries the inspector, the renewer, the recoverer and both restorers.
	maintenance  *reconnect.Connection
	firstRenewal *time.Timer
}

// receiver is a consumer and the restorer that refills its queue.
type receiver struct {
	consumer *consumer.Consumer
	restorer *restore.Restorer
}

func newBackend(spec *topology.QueueSpec, options delayq.Options, log *slog.Logger) *backend {
	clk, dial := options.Clock, topology.GetDialer(options)
	core, repair := newCoreDeclarer(spec), &streamRepair{spec: spec, dial: dial, log: log}
	connections := &reconnect.Group{
		Dial: dial, Targets: spec.Targets, Sharing: newSharing(spec, options), Log: log, AddRemediation: spec.AddRemediation,
		Prepare: func(s *reconnect.Session, previousErr error, failureTime time.Time) error {
			err := core.ensureSince(s, failureTime)
			if err == nil && topology.SuggestsLostStream(previousErr) {
				repair.recoverStreams(s)
			}
			return err
		},
	}
	controlState, missing := control.NewState(), inspector.NewMissingCache(clk)
	onDeclared := func(t *topology.LazyTopology) []publisher.Request {
		for _, q := range t.Queues {
			missing.Remove(q.Name)
		}
		return renewal.AnnounceQueues(spec, controlState, t.Queues)
	}
	var controlLog *control.Log
	pub := publisher.New(publisher.Config{
		Role: "publish", Spec: spec, Clock: clk, Connections: connections, Strategy: spec.Strategy, OnDeclared: onDeclared,
		IsUnannounced: func(conn transport.Conn, t *topology.LazyTopology) bool {
			return !spec.Config.Provisioned && renewal.HasUnannouncedQueue(conn, controlLog, t.Queues)
		},
		OnHorizon: func(isKeyed bool, horizon time.Time) publisher.Request {
			record := control.NewHorizonRecord(isKeyed, horizon)
			controlState.Apply(record)
			return control.NewRequest(spec.Names, record)
		},
	})
	controlLog = control.NewLog(spec.Names, controlState, pub)
	limits := keystream.DefaultLimits()
	for _, extension := range options.Extensions {
		if l, ok := extension.(keystream.Limits); ok {
			limits = l
		}
	}
	keys := keystream.New(keystream.Config{
		Spec: spec, Clock: clk, Log: log, Connections: connections, Control: controlLog, Limits: limits, OnDeclared: onDeclared,
	})
	prod := &producer.Producer{Spec: spec, Clock: clk, Log: log, Publisher: pub, Keys: keys}
	newReceiver := func(deadLettered bool) receiver {
		c := consumer.New(consumer.Config{
			Spec: spec, DeadLettered: deadLettered, Clock: clk, Log: log, Keys: keys, Republisher: prod, Connections: connections,
		})
		return receiver{c, restore.New(restore.Config{Spec: spec, DeadLettered: deadLettered, Control: controlLog, Publisher: pub, Log: log, Consumer: c})}
	}
	live, dead := newReceiver(false), newReceiver(true)
	overflow := restore.NewOverflowCounter(spec, controlLog)
	recoverer := recovery.New(recovery.Config{
		Spec: spec, Clock: clk, Log: log, Keys: keys, Consumer: live.consumer, Republish: prod.RecoverMessages, CountOverflow: overflow.Count,
	})
	keys.Subscribe(func() {
		live.consumer.WakeWaiters()
		recoverer.AnswerSuspicions()
	})

	renewer := renewal.New(spec, controlLog, pub, log)
	stalls := stall.New(stall.Config{
		Spec: spec, Control: controlLog, Publisher: pub, Log: log, Clock: clk,
		LastRecoveryTime: recoverer.LastRecoveryTime, Extensions: options.Extensions,
	})
	maintenance := connections.NewConnection("inspect", func(s *reconnect.Session) error {
		if _, err := s.OpenChannel(); err != nil { // only to detect the end of the connection
			return err
		}
		for _, run := range []func(*reconnect.Session){renewer.Run, recoverer.Run, stalls.Run, live.restorer.Run, dead.restorer.Run} {
			s.Go(func() error { run(s); return nil })
		}
		return nil
	}, nil)
	return &backend{
		spec: spec, connections: connections, producer: prod, live: live, dead: dead, recoverer: recoverer, stalls: stalls,
		liveBrowser: &browser.Live{Keys: keys, Clock: clk, MaxPageBytes: spec.Config.MaxBytes / 4, GetLeasedKeys: live.consumer.GetLeasedKeys},
		deadBrowser: &browser.Dead{Spec: spec, Connection: maintenance, Control: controlLog, Consumer: dead.consumer},
		inspector:   inspector.New(spec, maintenance, missing, controlLog, overflow),
		maintenance: maintenance, firstRenewal: time.AfterFunc(renewal.FirstDelay, maintenance.Start),
	}
}

// declareTopology waits for the publisher's first session, and declares the overflow
// and control streams. Without them, what a policy removes from a queue stays in
// that queue's dead-letter worker until they exist.
func (b *backend) declareTopology(ctx context.Context, log *slog.Logger) error {
	pub := b.producer.Publisher
	s, err := pub.Connection.GetSession(ctx, false)
	if err != nil {
		return err
	}
	err = s.Run(ctx, func() error {
		created, err := b.spec.EnsureCreated(s.Conn, &b.spec.Streams)
		if err == nil && created { // the queues are new too, so they need no renewal yet
			pub.SendAsync(control.NewRequest(b.spec.Names, wire.ControlRecord{Claim: control.NewClaim(renewal.Task)}))
			if b.spec.CanLoseMessages { // a broker that is killed just after its first stream loses its streams, and so the copies
				wait.Sleep(s.Ctx, topology.MetadataFlushInterval)
			}
		}
		return err
	}, func() {})
	if errors.Is(err, pool.ErrEvicted) {
		s.Fail(err)
		return b.declareTopology(ctx, log)
	}
	if err != nil && ctx.Err() == nil {
		log.Warn("delayq: the overflow stream is unavailable", "error", b.spec.AddRemediation(err))
		return nil
	}
	return err
}

func (b *backend) ScheduleBatch(ctx context.Context, now time.Time, msgs []delayq.Message) error {
	return b.connections.DescribeTimeout(b.producer.ScheduleBatch(ctx, now, msgs))
}

func (b *backend) CancelKeys(ctx context.Context, keys []string) error {
	return b.connections.DescribeTimeout(b.producer.CancelKeys(ctx, keys))
}

func (b *backend) AcquireLease(ctx context.Context, request driver.LeaseRequest) (d *delayq.Delivery, err error) {
	r := b.dead
	if !request.DeadLettered {
		r = b.live
		b.recoverer.Enable()
	}
	b.maintenance.Start()
	r.restorer.Enable()
	switch {
	case request.Wait:
		d, err = r.consumer.Receive(ctx)
	case request.DeadLettered:
		d, err = b.deadBrowser.RetryDuringScans(ctx, func() (*delayq.Delivery, error) { return b.tryReceive(ctx, r) })
	default:
		if d, err = b.tryReceive(ctx, r); errors.Is(err, delayq.ErrEmpty) && b.recoverer.AwaitFirstRound(ctx) {
			d, err = b.tryReceive(ctx, r)
		}
	}
	return d, b.connections.DescribeTimeout(err)
}

func (b *backend) tryReceive(ctx context.Context, r receiver) (d *delayq.Delivery, err error) {
	for restored := true; restored; {
		count := r.restorer.RestoredCount()
		if d, err = r.consumer.TryReceive(ctx); errors.Is(err, delayq.ErrEmpty) {
			if restored, err = r.restorer.RestoreSince(ctx, b.maintenance, count); err == nil {
				continue
			}
		}
		return d, err
	}
	return nil, delayq.ErrEmpty
}

func (b *backend) RescheduleMessage(ctx context.Context, key string, due int64) error {
	return b.connections.DescribeTimeout(b.producer.RescheduleMessage(ctx, key, due))
}

func (b *backend) GetMessage(ctx context.Context, key string) (delayq.MessageInfo, error) {
	info, err := b.liveBrowser.GetMessage(ctx, key)
	return info, b.connections.DescribeTimeout(err)
}

func (b *backend) ListMessages(ctx context.Context, query *driver.ListQuery) (driver.Page, error) {
	list := b.liveBrowser.ListMessages
	if query.State == delayq.StateDead {
		list = b.deadBrowser.ListMessages
	}
	page, err := list(ctx, query)
	return page, b.connections.DescribeTimeout(err)
}

func (b *backend) CheckHealth(ctx context.Context) error {
	err := b.connections.Err()
	if err == nil {
		err = b.inspector.Probe(ctx)
	}
	if err != nil {
		return fmt.Errorf("delayq: unhealthy: %w", err)
	}
	return b.stalls.Check()
}

// Close stops the consumers and restorers first, because they can need the publishers to finish.
func (b *backend) Close() error {
	b.firstRenewal.Stop()
	wait.RunConcurrently(b.live.consumer.Close, b.dead.consumer.Close, b.maintenance.Stop)
	wait.RunConcurrently(b.producer.Publisher.Connection.Stop, b.producer.Keys.Close)
	return nil
}
