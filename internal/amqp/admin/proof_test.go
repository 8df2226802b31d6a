package admin

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/simbroker"
)

// instantClock makes polling immediate.
type instantClock struct{ clock.Clock }

func (instantClock) After(time.Duration) <-chan time.Time { return time.After(0) }

// newDeclaredQueue declares topology 2's core, or topology 1's, on a simulated broker.
func newDeclaredQueue(t *testing.T, isLegacy bool) (*Queue, *simbroker.Broker) {
	sim := simbroker.New(clock.NewMock())
	t.Cleanup(sim.Close)
	q, err := New("amqp://sim/?queue=q")
	require.NoError(t, err)
	core := q.Core
	if isLegacy {
		core = q.Legacy.Core
	}
	q.Dial = sim.Dial
	require.NoError(t, q.withConnection(t.Context(), func(conn transport.Conn) error {
		return transport.WithChannel(conn, core.Declare)
	}))
	return q, sim
}

func TestDestroyIgnoresStaleStatistics(t *testing.T) {
	const absent, staleEmpty, freshEmpty = ``, `,"consumers":0,"messages_dlx":0`, `,"consumers":3,"messages_dlx":0`
	for name, samples := range map[string][]string{
		"natively delayed":   {staleEmpty, staleEmpty, freshEmpty + `,"messages_delayed":1`},
		"absent, then stale": {absent, absent, staleEmpty, staleEmpty, `,"consumers":3,"messages_dlx":1`},
		"earlier probes":     {freshEmpty, freshEmpty, freshEmpty, `,"consumers":4,"messages_dlx":1`},
	} {
		t.Run(name, func(t *testing.T) {
			q, sim := newDeclaredQueue(t, false)
			var requestCount atomic.Int64
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				fields := samples[min(int(requestCount.Add(1)), len(samples))-1]
				var entries []string
				for _, queue := range sim.Queues() {
					entries = append(entries, fmt.Sprintf(`{"name":%q%s}`, queue, fields))
				}
				_, _ = fmt.Fprintf(w, "[%s]", strings.Join(entries, ","))
			}))
			defer server.Close()
			require.NoError(t, q.UseManagement(server.URL))
			_, err := q.Destroy(t.Context(), DestroyOptions{Clock: instantClock{}})
			require.ErrorContains(t, err, "holds 1")
			assert.Len(t, sim.Queues(), 3)
		})
	}
}

func TestDestroyRefusesWhileAMessageCanBeRecovered(t *testing.T) {
	q, sim := newDeclaredQueue(t, false)
	handle, err := delayq.Open(t.Context(), "amqp://sim/?queue=q", topology.WithDialer(sim.Dial))
	require.NoError(t, err)
	require.NoError(t, handle.Schedule(t.Context(), delayq.Message{Key: "k"}))
	require.NoError(t, handle.Close())
	sim.DeleteQueue(q.Names.Ready)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		var entries []string
		for _, queue := range sim.Queues() {
			consumerCount := 0
			assert.NoError(t, q.withConnection(t.Context(), func(conn transport.Conn) error {
				return transport.WithChannel(conn, func(ch transport.Channel) error {
					state, err := ch.QueueDeclarePassive(queue, true, false, false, false, nil)
					consumerCount = state.Consumers
					return err
				})
			}))
			entries = append(entries, fmt.Sprintf(`{"name":%q,"consumers":%d,"messages_dlx":0}`, queue, consumerCount))
		}
		_, _ = fmt.Fprintf(w, "[%s]", strings.Join(entries, ","))
	}))
	defer server.Close()
	require.NoError(t, q.UseManagement(server.URL))
	_, err = q.Destroy(t.Context(), DestroyOptions{Clock: instantClock{}})
	require.ErrorContains(t, err, "the key stream holds 1")
}

// leaderlessConn answers each passive declare as a quorum queue without a leader does.
type leaderlessConn struct{ transport.Conn }

type leaderlessChannel struct{ transport.Channel }

func (c leaderlessConn) Channel() (transport.Channel, error) {
	ch, err := c.Conn.Channel()
	return leaderlessChannel{ch}, err
}

func (c leaderlessChannel) QueueDeclarePassive(name string, durable, autoDelete, exclusive, noWait bool, args amqp.Table) (amqp.Queue, error) {
	_, err := c.Channel.QueueDeclarePassive(name, durable, autoDelete, exclusive, noWait, args)
	return amqp.Queue{Name: name}, err
}

func TestDestroyRejectsCountsWithoutLeader(t *testing.T) {
	q, sim := newDeclaredQueue(t, true)
	ctx := t.Context()
	q.Dial = transport.Dialer(func(ctx context.Context, target transport.Target) (transport.Conn, error) {
		conn, err := sim.Dial(ctx, target)
		return leaderlessConn{conn}, err
	})
	_, err := q.Destroy(ctx, DestroyOptions{})
	require.ErrorContains(t, err, "has no leader")
	assert.Len(t, sim.Queues(), 3)

	q.Dial = sim.Dial
	_, err = q.Destroy(t.Context(), DestroyOptions{})
	require.NoError(t, err)
	assert.Empty(t, sim.Queues())
}
