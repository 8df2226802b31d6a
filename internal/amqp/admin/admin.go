// Package admin provisions, destroys and diagnoses the broker objects of one queue.
package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/bridge"
	"github.com/delayq/delayq/internal/management"
	_ "github.com/delayq/delayq/plugin" // a queue can have both backends' objects
	_ "github.com/delayq/delayq/rabbit"
)

// Queue is a broker queue, which need not exist. Each method opens its own connection, and returns an
// error if the broker is unreachable.
type Queue struct {
	*topology.QueueSpec
	// Dial opens the connections. New sets it to transport.Dial.
	Dial transport.Dialer

	url        *url.URL
	management *management.Client // nil without a management URL
	bridge     transport.Topology // empty unless the queue is a bridge's
}

// New parses rawURL, and does not connect.
func New(rawURL string) (*Queue, error) {
	spec, err := topology.ParseQueueSpec(rawURL)
	if err != nil {
		return nil, err
	}
	u, err := delayq.ParseURL(rawURL)
	return &Queue{QueueSpec: spec, Dial: transport.Dial, url: u}, err
}

// NewBridge is New for the queue of the bridge whose source exchange is from. It
// includes the bridge's objects. Like the bridge, it ignores the URL's queue, which may
// be a service's. An empty queue selects the bridge's default.
func NewBridge(rawURL, from, queue string) (*Queue, error) {
	if err := bridge.ValidateSource(from); err != nil {
		return nil, err
	}
	q, err := New(rawURL)
	if err != nil {
		return nil, err
	}
	if q, err = New(q.formatURL("queue", cmp.Or(queue, bridge.DefaultQueue(from)))); err != nil {
		return nil, err
	}
	q.bridge = bridge.Topology(from)
	return q, nil
}

// formatURL returns q's URL, with its password, and with one parameter replaced.
func (q *Queue) formatURL(parameter, value string) string {
	u := *q.url
	params := u.Query()
	params.Set(parameter, value)
	u.RawQuery = params.Encode()
	return u.String()
}

// UseManagement sets the management API's URL, whose credentials default to the AMQP URL's.
func (q *Queue) UseManagement(rawURL string) error {
	uri, err := amqp.ParseURI(q.Targets[0].URL)
	if err != nil {
		return fmt.Errorf("%w: malformed AMQP URL", delayq.ErrInvalid) // err would contain the password
	}
	q.management, err = management.NewClient(rawURL, q.Vhost, url.UserPassword(uri.Username, uri.Password))
	return err
}

// HasManagement reports whether a management URL is set.
func (q *Queue) HasManagement() bool { return q.management != nil }

// ErrNoSuchQueue means that the broker has neither topology of a queue.
var ErrNoSuchQueue = errors.New("no such queue")

// RequireExists returns ErrNoSuchQueue if the queue was never declared, or was destroyed. It declares nothing.
func (q *Queue) RequireExists(ctx context.Context) error {
	// Exchanges are checked because an expires policy deletes only queues.
	markers := Objects{Exchanges: []string{q.Names.Ready, q.Legacy.Names.Ready}}
	return q.withConnection(ctx, func(conn transport.Conn) error {
		found, err := markers.inspectObjects(conn)
		if transport.HasCode(err, amqp.AccessRefused) {
			return nil // a user who may not check may not declare either
		}
		if err != nil || len(found.Exchanges) > 0 {
			return err
		}
		return fmt.Errorf(`%w %q in vhost %q: check queue= in the URL, or create the queue with "delayq provision"`, ErrNoSuchQueue, q.Config.Queue, q.Vhost)
	})
}

// withConnection runs f on a connection to the first reachable node.
func (q *Queue) withConnection(ctx context.Context, f func(transport.Conn) error) error {
	var failures []error
	for _, target := range q.Targets {
		conn, err := q.Dial(ctx, target)
		if err == nil {
			return q.AddRemediation(runAndClose(ctx, conn, f))
		}
		failures = append(failures, fmt.Errorf("connect to %s: %w", getHost(target), q.AddRemediation(err)))
	}
	return errors.Join(failures...)
}

// runAndClose runs f and closes conn. AMQP calls take no context, so conn is aborted when ctx is done.
func runAndClose(ctx context.Context, conn transport.Conn, f func(transport.Conn) error) error {
	defer context.AfterFunc(ctx, conn.Abort)()
	defer conn.Abort()
	err := f(conn)
	if _, isRefusal := errors.AsType[*InUseError](err); err != nil && !isRefusal && ctx.Err() != nil {
		return ctx.Err()
	}
	if !conn.Blocked() {
		_ = conn.Close()
	}
	return err
}

func getHost(t transport.Target) string {
	u, err := url.Parse(t.URL)
	if err != nil {
		return "the broker"
	}
	return u.Host
}

// getFullTopology returns every object of the URL's backend that can be declared in advance.
func (q *Queue) getFullTopology() transport.Topology {
	t := getSpecTopology(q.QueueSpec)
	t.Add(q.bridge)
	return t
}

func getSpecTopology(spec *topology.QueueSpec) transport.Topology {
	var t transport.Topology
	t.Add(spec.Core)
	t.Add(spec.Streams)
	t.Add(spec.Lazy)
	return t
}
