// Package bridge replaces the delayed-message plugin. It consumes the messages
// published to a source exchange, stores each in a delayq queue for its x-delay,
// and publishes it to a target exchange. docs/reference/bridge.md is its manual.
//
//	source_consumer.go, batch.go, delivery.go   from the source exchange to the queue
//	headers.go, timestamps.go                   the key and the due time of a message
//	topology.go, restore.go, storage.go         the broker objects and the queue
//	stored_message.go, field.go                 the stored format
//	bridge.go, target_publisher.go              from the queue to the target exchange
package bridge

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/reconnect"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/telemetry"
)

// The defaults of a Config.
const (
	DefaultConcurrency = 64
	DefaultPrefetch    = 512
)

const (
	maxConcurrency = 1024 // half of a stock broker's channel_max
	maxPrefetch    = 65535
	// maxExchangeBytes is AMQP's limit on the length of an exchange name.
	maxExchangeBytes = 255
	// closeGracePeriod is the maximum time for a connection to finish its work at shutdown.
	closeGracePeriod = 3 * time.Second
)

// Config is a bridge's settings.
type Config struct {
	// URL names the broker. Its queue parameter is not used, because it may be a service's.
	URL string
	// Queue is the delayq queue in which messages wait, which only bridges may
	// use. The default is DefaultQueue(From).
	Queue string
	// From is the exchange that producers publish to, and To the one that
	// consumers' queues are bound to. An empty To is the default exchange.
	From, To string
	// Concurrency is the maximum number of concurrent publishes to To.
	Concurrency int
	// Prefetch is the maximum number of unacknowledged deliveries from each source queue.
	Prefetch int
	// MaxAttempts and ShutdownGrace are passed to the delayq.Worker.
	MaxAttempts   int
	ShutdownGrace time.Duration
	// IgnoreStamps (--ignore-stamps) measures every delay from the time at which the bridge receives
	// the message, even if the broker adds arrival timestamps.
	IgnoreStamps bool
	// Telemetry's Queue is set to the bridge's queue.
	Telemetry telemetry.Config
}

func (cfg *Config) validate() error {
	if err := ValidateSource(cfg.From); err != nil {
		return err
	}
	var problem string
	switch {
	case cfg.From == cfg.To:
		problem = fmt.Sprintf("the source and target exchanges are both %q, so messages would loop indefinitely", cfg.To)
	case strings.HasPrefix(cfg.To, topology.NamePrefix+"."):
		problem = fmt.Sprintf("the target exchange starts with %q, which is reserved for delayq's own objects", topology.NamePrefix+".")
	case len(cfg.To) > maxExchangeBytes:
		problem = fmt.Sprintf("the target exchange has a name of %d bytes, which is over %d bytes", len(cfg.To), maxExchangeBytes)
	case cfg.Concurrency < 0 || cfg.Concurrency > maxConcurrency:
		problem = fmt.Sprintf("concurrency=%d is out of range: expected 1 to %d", cfg.Concurrency, maxConcurrency)
	case cfg.Prefetch < 0 || cfg.Prefetch > maxPrefetch:
		problem = fmt.Sprintf("prefetch=%d is out of range: expected 1 to %d", cfg.Prefetch, maxPrefetch)
	default:
		return nil
	}
	return fmt.Errorf("%w: %s", delayq.ErrInvalid, problem)
}

// Bridge is one bridge instance. Any number of instances may serve the same exchanges.
type Bridge struct {
	cfg         Config
	spec        *topology.QueueSpec
	names       objectNames
	log         *slog.Logger
	queue       *telemetry.Queue
	source      *reconnect.Connection
	sourceState sourceState
	publisher   *targetPublisher
}

// Open connects and declares the bridge's topology. It does not retry during an outage, so that a
// configuration error is reported immediately. ctx applies only to this call.
func Open(ctx context.Context, cfg Config, opts ...delayq.Option) (*Bridge, error) {
	if err := cfg.validate(); err != nil {
		return nil, err
	}
	ignoredQueue, err := cfg.selectQueue()
	if err != nil {
		return nil, err
	}
	spec, err := topology.ParseQueueSpec(cfg.URL)
	if err != nil {
		return nil, err
	}
	cfg.Concurrency = cmp.Or(cfg.Concurrency, DefaultConcurrency)
	cfg.Prefetch = cmp.Or(cfg.Prefetch, DefaultPrefetch)
	cfg.Telemetry.Queue = spec.Config.Queue
	b := &Bridge{cfg: cfg, spec: spec, names: newObjectNames(cfg.From), log: delayq.NewOptions(opts...).Logger.With("queue", spec.Config.Queue)}

	// A resource alarm blocks a connection that publishes, so the consumer has a separate one.
	conn := reconnect.Config{Dial: topology.GetDialer(delayq.NewOptions(opts...)), Targets: spec.Targets, Log: b.log, Grace: closeGracePeriod}
	b.publisher = newTargetPublisher(conn)
	conn.Role, conn.Setup, conn.OnDown = "bridge source", b.startSourceConsumer, b.handleSourceDown
	b.source = reconnect.New(conn)
	if err := b.initialize(ctx, ignoredQueue, opts); err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// initialize validates the settings before it declares, so that a configuration error creates no
// objects.
func (b *Bridge) initialize(ctx context.Context, ignoredQueue string, opts []delayq.Option) error {
	wrapError := func(err error) error { return fmt.Errorf("delayq: open the bridge: %w", cmp.Or(ctx.Err(), err)) }
	s, err := b.publisher.conn.GetSession(ctx, false)
	if err != nil {
		return wrapError(b.addRemediation(err))
	}
	defer context.AfterFunc(ctx, s.Conn.Abort)() // AMQP calls take no context
	if err := b.checkTarget(s.Conn); err != nil {
		return wrapError(err)
	}
	if err := b.checkIgnoredQueue(s.Conn, ignoredQueue); err != nil {
		return wrapError(err)
	}
	q, err := delayq.Open(ctx, b.cfg.URL, opts...)
	if err != nil {
		return err
	}
	if b.queue, err = telemetry.Wrap(q, b.cfg.Telemetry); err != nil {
		return errors.Join(err, q.Close())
	}
	if err := b.declareTopology(s.Conn); err != nil {
		return wrapError(b.addRemediation(err))
	}
	return nil
}

// startSourceConsumer declares the topology and starts the consumer of a new source connection.
func (b *Bridge) startSourceConsumer(s *reconnect.Session) error {
	if err := b.declareTopology(s.Conn); err != nil {
		return err
	}
	consumer := &sourceConsumer{cfg: b.cfg, names: b.names, log: b.log, queue: b.queue, publisher: b.publisher, state: &b.sourceState, session: s}
	return consumer.start()
}

// handleSourceDown records why a source connection closed. After a message that the AMQP client
// cannot parse, it enables singleMessageMode, so that only that message reaches its delivery limit.
func (b *Bridge) handleSourceDown(err error) {
	b.sourceState.stallError.Store(new(b.addRemediation(err)))
	if topology.ClassifyError(err) == topology.CauseUnparsableFrame && !b.sourceState.singleMessageMode.Swap(true) {
		b.log.Error("delayq: a message has headers too deep or too long to parse, and blocks the source queue until the broker dead-letters it",
			"moved_to", b.names.oversize)
	}
}

func (b *Bridge) checkTarget(conn transport.Conn) error {
	if b.cfg.To == "" {
		return nil
	}
	to := transport.Topology{Exchanges: []transport.Exchange{{Name: b.cfg.To, Kind: "direct"}}} // a passive declaration ignores Kind
	err := transport.WithChannel(conn, to.Check)
	if transport.HasCode(err, amqp.NotFound) {
		return &topology.RemediationError{Cause: err, Fix: "declare that exchange, and bind the consumers' queues to it"}
	}
	return err
}

// Run forwards messages until ctx is done, and then shuts down as a Worker does. Call it once.
func (b *Bridge) Run(ctx context.Context) error {
	b.source.Start()
	defer b.source.Stop()
	defer context.AfterFunc(ctx, b.source.Stop)()
	return delayq.Worker{
		Handler:       b.queue.Handler(b.deliverMessage),
		Concurrency:   b.cfg.Concurrency,
		MaxAttempts:   b.cfg.MaxAttempts,
		Timeout:       -1, // a publish waits through an outage or an alarm, which must cost no attempt
		ShutdownGrace: b.cfg.ShutdownGrace,
		Logger:        b.log,
	}.Run(ctx, b.queue)
}

// deliverMessage publishes a due message to the target exchange. The Worker acks it afterwards.
func (b *Bridge) deliverMessage(ctx context.Context, job delayq.Job) error {
	if reason, invalid := getInvalidReason(job); invalid {
		return delayq.Permanent(errors.New(reason))
	}
	stored, err := decodeMessage(job)
	if err != nil {
		return delayq.Permanent(err)
	}
	// cfg.To overrides the stored target, so that it can be corrected while messages are waiting. A
	// message with another source belongs to another bridge that shares the queue.
	if stored.from == b.cfg.From {
		stored.to = b.cfg.To
	}
	return b.publisher.publish(ctx, stored.to, stored.routingKey, stored.Publishing)
}

// Health returns nil if the bridge can consume, store and publish messages.
func (b *Bridge) Health(ctx context.Context) error {
	if err := b.publisher.conn.Err(); err != nil {
		return fmt.Errorf("delayq: unhealthy: %w", b.addRemediation(err))
	}
	if stallError := b.sourceState.stallError.Load(); stallError != nil {
		return fmt.Errorf("delayq: unhealthy: %w", *stallError)
	}
	return b.queue.Health(ctx)
}

// Close closes the connections. Unacknowledged messages stay on the broker.
func (b *Bridge) Close() error {
	b.source.Stop()
	b.publisher.conn.Stop()
	if b.queue == nil { // Open failed
		return nil
	}
	return b.queue.Close()
}
