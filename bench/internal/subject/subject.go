// Package subject puts delayq's backends and their peers behind one interface,
// so that the same driver measures them all.
package subject

import (
	"context"
	"crypto/rand"
	"errors"
	"time"

	"github.com/delayq/delayq"
)

// Subject is a private, empty delay queue under test.
type Subject interface {
	// Schedule returns once the messages are copied, or confirmed by the server.
	Schedule(ctx context.Context, msgs []delayq.Message) error
	// Cancel cancels keyed messages, or returns [errors.ErrUnsupported].
	Cancel(ctx context.Context, keys []string) error
	// Stats counts the messages, or returns [errors.ErrUnsupported].
	Stats(ctx context.Context) (delayq.Stats, error)
	// Consume passes each due body to handle and then acknowledges it, until ctx ends. It may call handle
	// concurrently.
	Consume(ctx context.Context, handle func(body []byte)) error
	// Close deletes every object that the subject created on its server.
	Close() error
}

// SharedQueue is a Subject that other processes can open with delayq.Open.
type SharedQueue interface {
	// GetURL returns the URL of the queue, which contains the password.
	GetURL() string
}

// Requirement is the server that a subject runs on.
type Requirement string

// The servers that a subject can need.
const (
	NoServer    Requirement = ""
	Broker      Requirement = "RabbitMQ"
	Plugin      Requirement = "RabbitMQ with the delayed-message plugin"
	NativeDelay Requirement = "RabbitMQ with native delay"
	Redis       Requirement = "Redis"
)

// Kind is one way of delaying messages.
type Kind struct {
	Requirement Requirement
	// Open creates a subject on the server at addr, and declares its topology.
	Open func(ctx context.Context, addr string) (Subject, error)
}

// Kinds holds every subject by name.
var Kinds = map[string]Kind{
	"memory":         {NoServer, backend{}.open},
	"memory-worker":  {NoServer, backend{concurrency: 1}.open},
	"memory-mux":     {NoServer, backend{concurrency: 1, usesMux: true}.open},
	"afterfunc":      {NoServer, openAfterFunc},
	"workqueue":      {NoServer, openWorkqueue},
	"timingwheel":    {NoServer, openWheel},
	"sqlite":         {NoServer, backend{}.openFile},
	"sqlite-worker":  {NoServer, backend{concurrency: fileConcurrency}.openFile},
	"sqlite-http":    {NoServer, transportBuilder(newMinimalTransport).open},
	"sqlite-nethttp": {NoServer, transportBuilder(newStandardTransport).open},
	"goqite":         {NoServer, openGoqite},
	"river":          {NoServer, openRiver},
	"rabbit":         {Broker, backend{}.open},
	"rabbit-worker":  {Broker, backend{concurrency: 1}.open},
	"rabbit-native":  {NativeDelay, backend{}.open},
	"rabbit-ttl":     {NativeDelay, backend{params: "&native_delay=false"}.open},
	"plugin":         {Plugin, backend{suffix: "+plugin"}.open},
	"quorum":         {Broker, topologyBuilder(buildPlainQuorum).open},
	"message-ttl":    {Broker, topologyBuilder(buildMessageTTL).open},
	"binary-ladder":  {Broker, topologyBuilder(buildBinaryLadder).open},
	"direct-plugin":  {Plugin, topologyBuilder(buildDirectPlugin).open},
	"asynq":          {Redis, openAsynq},
}

// unsupportedMethods supplies the methods that most peers lack.
type unsupportedMethods struct{}

func (unsupportedMethods) Cancel(context.Context, []string) error { return errors.ErrUnsupported }

func (unsupportedMethods) Stats(context.Context) (delayq.Stats, error) {
	return delayq.Stats{}, errors.ErrUnsupported
}

// newUniqueName returns a random name that cannot collide with objects on a user's server.
func newUniqueName() string { return "bench-" + rand.Text()[:12] }

// getDelay returns the delay of m. It reads the clock only if m.At is set, as a peer's own caller
// would.
func getDelay(m *delayq.Message) time.Duration {
	if m.At.IsZero() {
		return m.After
	}
	return max(time.Until(m.At), 0)
}

// divideRoundingUp returns d/unit rounded up, so that no peer delivers early.
func divideRoundingUp(d, unit time.Duration) int64 { return int64((d + unit - 1) / unit) }
