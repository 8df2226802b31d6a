package reconnect

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/delayq/delayq/internal/amqp/pool"
	"github.com/delayq/delayq/internal/amqp/transport"
)

// isolationPeriod is the longest time between two connection exceptions that count as repeated.
// It is also how long after the second one a Connection dials outside the pool.
const isolationPeriod = 10 * time.Minute

// Sharing makes a Connection share a broker connection with others of the same role.
type Sharing struct {
	Pool *pool.Pool
	// PublishersOnly makes a Group share only the connections of NewPublishConnection.
	PublishersOnly bool
	// IsConnectionException reports whether one user's request or message can have closed a broker
	// connection with err, as opposed to the network or an operator.
	IsConnectionException func(err error) bool
}

// dialer chooses the address of each session of a Connection, and whether it uses the pool.
type dialer struct {
	cfg Config
	// nextIndex follows the index of the target last tried.
	nextIndex    int
	hasConnected bool
	// isRetry means that the last session was short, which its node may have caused.
	isRetry                      bool
	lastException, isolatedUntil time.Time
}

// dialNext tries each address once, starting after the one last used.
func (d *dialer) dialNext(ctx context.Context) (transport.Conn, error) {
	isShared := d.cfg.Sharing != nil && !time.Now().Before(d.isolatedUntil)
	if isShared && !d.isRetry {
		d.skipToOpenConnection()
	}
	var errs []error
	for range d.cfg.Targets {
		dial, target := d.cfg.Dial, d.cfg.Targets[d.nextIndex]
		target.Name += " " + d.cfg.Role
		if isShared {
			dial, target = d.cfg.Sharing.Pool.Dial, d.getSharedTarget(d.nextIndex)
		}
		d.nextIndex = (d.nextIndex + 1) % len(d.cfg.Targets)
		conn, err := dial(ctx, target)
		if err == nil {
			return conn, nil
		}
		errs = append(errs, fmt.Errorf("connect to %s: %w", target.Addr(), err))
	}
	return nil, errors.Join(errs...)
}

// getSharedTarget omits the queue from the name, so that the pool matches handles on any queue.
func (d *dialer) getSharedTarget(index int) transport.Target {
	target := d.cfg.Targets[index]
	target.Name = "delayq " + d.cfg.Role
	return target
}

// skipToOpenConnection selects an address at which the pool has a connection, if there is one.
// It leaves out the address last used, unless this is the first session.
func (d *dialer) skipToOpenConnection() {
	count := len(d.cfg.Targets)
	if d.hasConnected {
		count--
	}
	for offset := range count {
		if index := (d.nextIndex + offset) % len(d.cfg.Targets); d.cfg.Sharing.Pool.HasConnection(d.getSharedTarget(index)) {
			d.nextIndex = index
			return
		}
	}
}

// recordSessionEnd isolates the Connection after a repeated connection exception. AMQP does not
// say which channel caused one, so every user of the broker connection does the same.
func (d *dialer) recordSessionEnd(err error, duration time.Duration) {
	d.hasConnected, d.isRetry = true, duration <= stableSessionDuration
	if d.cfg.Sharing == nil || !d.cfg.Sharing.IsConnectionException(err) {
		return
	}
	now := time.Now()
	if now.Sub(d.lastException) < isolationPeriod {
		d.isolatedUntil = now.Add(isolationPeriod)
	}
	d.lastException = now
}
