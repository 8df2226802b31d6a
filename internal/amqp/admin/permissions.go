package admin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
)

// Permissions are RabbitMQ's three patterns for a user in a vhost.
type Permissions struct {
	Configure string `json:"configure"`
	Write     string `json:"write"`
	Read      string `json:"read"`
}

// Permissions returns the minimum permissions that a service needs on a provisioned queue.
func (q *Queue) Permissions() Permissions {
	p := Permissions{Configure: "^$", Write: q.buildPattern("[^.]+"), Read: q.buildPattern("[^.]+")} // both topologies
	if len(q.Legacy.TransientQueues) > 0 {
		var kinds []string
		for _, name := range q.Legacy.TransientQueues {
			kinds = append(kinds, topology.ParseKind(name))
		}
		// Only topology 1 has them. The optional suffix matches those of the first release's connections.
		p.Configure = q.buildPattern("(" + strings.Join(kinds, "|") + ")(-[^.]+)?")
	}
	if len(q.bridge.Queues) > 0 {
		_, owner, _ := strings.Cut(strings.TrimPrefix(q.bridge.Queues[0].Name, topology.NamePrefix+"."), ".")
		buildAlternative := func(kinds string) string {
			return "|^" + topology.NamePrefix + `\.bridge-` + kinds + `\.` + regexp.QuoteMeta(owner) + "$"
		}
		p.Configure += buildAlternative("active(-[^.]+)?") // transient objects that each running bridge declares
		p.Write += buildAlternative("[^.]+")
		p.Read += buildAlternative("[^.]+")
	}
	return p
}

// buildPattern returns a regular expression for the queue's objects whose kind matches kinds.
func (q *Queue) buildPattern(kinds string) string {
	return "^" + strings.Replace(regexp.QuoteMeta(topology.FormatObjectName("KIND", q.Config.Queue)), "KIND", kinds, 1) + "$"
}

var errAlarm = &topology.RemediationError{
	Cause: errors.New("a memory or disk alarm blocks publishing"),
	Fix:   "free memory or disk on the broker (rabbitmq-diagnostics alarms)",
}

// checkPermissions attempts each operation on a nonexistent name that matches the queue's pattern. The
// broker checks the permission first, so reply code 404 means that it is granted.
func (d *doctor) checkPermissions(ctx context.Context) CheckResult {
	probe, required := d.Names.FormatName("probe"), d.Permissions()
	var clientQueue string // matches the queues that a client declares; empty if it declares none
	if !d.Config.Provisioned {
		clientQueue, required.Configure = probe, required.Write
	}
	var granted, denied []string
	err := d.withConnection(ctx, func(conn transport.Conn) error {
		probePermission := func(name string, f func(transport.Channel) error) error {
			ch, err := conn.Channel()
			if err != nil {
				return err
			}
			switch err := f(ch); {
			case transport.HasCode(err, amqp.AccessRefused):
				denied = append(denied, name)
			case err == nil, transport.HasCode(err, amqp.NotFound):
				granted = append(granted, name)
			default:
				return err
			}
			return nil
		}
		var configure error
		if clientQueue != "" {
			configure = probePermission("configure", func(ch transport.Channel) error {
				_, err := ch.QueueDelete(clientQueue, false, false, false)
				return err
			})
		}
		read := probePermission("read", func(ch transport.Channel) error {
			_, _, err := ch.Get(probe, false)
			return err
		})
		return errors.Join(configure, read, probePermission("write", func(ch transport.Channel) error { return d.publishToMissingExchange(conn, ch, probe) }))
	})
	if err != nil {
		return newFailedResult(err, fixUnresponsive)
	}
	if len(denied) == 0 {
		return newPassedResult("%s", strings.Join(granted, ", "))
	}
	fix := fmt.Sprintf("rabbitmqctl set_permissions -p %s USER %s %s %s",
		quoteForShell(d.Vhost), quoteForShell(required.Configure), quoteForShell(required.Write), quoteForShell(required.Read))
	if !d.Config.Provisioned && denied[0] == "configure" {
		fix += `; or have an operator run "delayq provision", and add declare=false to the URL`
	}
	return newFailedResult(errors.New("the user lacks "+strings.Join(denied, ", ")), fix)
}

// checkAlarm publishes to a nonexistent exchange, because the broker reports an alarm only to a connection
// that publishes.
func (d *doctor) checkAlarm(ctx context.Context) CheckResult {
	err := d.withConnection(ctx, func(conn transport.Conn) error {
		ch, err := conn.Channel()
		if err != nil {
			return err
		}
		return d.publishToMissingExchange(conn, ch, d.Names.FormatName("probe"))
	})
	if err != nil && !transport.HasCode(err, amqp.NotFound, amqp.AccessRefused) {
		return newFailedResult(err, fixUnresponsive)
	}
	return newPassedResult("no memory or disk alarm blocks publishing")
}

func quoteForShell(s string) string { return "'" + strings.ReplaceAll(s, "'", `'\''`) + "'" }

// publishToMissingExchange returns the resulting channel exception, or errAlarm if conn is blocked.
func (d *doctor) publishToMissingExchange(conn transport.Conn, ch transport.Channel, exchange string) error {
	closed, result := ch.NotifyClose(make(chan *amqp.Error, 1)), make(chan error, 1)
	go func() {
		_ = ch.Publish(exchange, "", false, false, amqp.Publishing{}) // a failure closes the channel
		exception := cmp.Or(<-closed, amqp.ErrClosed)
		// During an alarm the broker processes the publish and then stops reading, so this call blocks.
		_, err := conn.Channel()
		result <- cmp.Or[error](err, exception)
	}()
	poll := d.Clock.Ticker(50 * time.Millisecond)
	defer poll.Stop()
	for {
		select {
		case err := <-result:
			return err
		case <-poll.C:
			if conn.Blocked() {
				return errAlarm
			}
		}
	}
}
