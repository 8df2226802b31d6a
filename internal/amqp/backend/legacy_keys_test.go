package backend_test

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/control"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/amqp/wire"
)

// scheduleLegacyKey stores a message with key "k" and body "old" as the first release
// does, in the state in which it has surfaced in that release's ready queue.
func (f *fixture) scheduleLegacyKey(after time.Duration) wire.Envelope {
	spec, err := topology.ParseQueueSpec(f.scheme + "://sim/?queue=q")
	require.NoError(f, err)
	f.runOnChannel(spec.Legacy.Core.Declare)
	f.runOnChannel(spec.Legacy.KeyStream.Declare)
	now := f.clock.Now().UnixNano()
	e := wire.Envelope{
		ID: wire.NewID(), Seq: 1, Due: now + int64(after), Attempt: 1, Key: "k", Token: wire.NewToken(), LastKeyRecordTime: now, Body: []byte("old"),
	}
	f.publishLegacyRecords(e.NewRecord(wire.Intent), e.NewRecord(wire.Commit))
	f.publishLegacy("ready", e.Encode())
	return e
}

func (f *fixture) publishLegacyRecords(records ...wire.Record) {
	f.publishLegacy("keys", wire.EncodeRecords(f.clock.Now().UnixNano(), records))
}

func (f *fixture) publishLegacy(key string, body []byte) {
	f.runOnChannel(func(ch transport.Channel) error {
		return ch.Publish("delayq1.direct.q", key, false, false, amqp.Publishing{Body: body})
	})
}

// runReceiver returns what a new handle receives at the current time.
func (f *fixture) runReceiver() []string {
	q := f.openHandle("")
	received := f.startReceiver(q)
	time.Sleep(time.Second)
	bodies := received()
	require.NoError(f, q.Close())
	return bodies
}

func TestLegacyKeyIsAdoptedWhenItSurfaces(t *testing.T) {
	runOnBothWithMockClock(t, func(f *fixture) {
		e, q := f.scheduleLegacyKey(3*day), f.openHandle("")
		_, err := q.GetMessage(f.ctx, "k")
		require.ErrorIs(f, err, delayq.ErrNotFound)
		require.ErrorIs(f, q.RescheduleMessage(f.ctx, "k", time.Time{}), delayq.ErrNotFound)

		require.Empty(f, f.runReceiver())
		info, err := q.GetMessage(f.ctx, "k")
		require.NoError(f, err)
		assert.Equal(f, delayq.MessageInfo{Job: e.ToJob(), State: delayq.StateWaiting}, info)

		f.advanceBy(3*day - 1)
		require.Empty(f, f.runReceiver())
		f.advanceBy(1)
		assert.Equal(f, []string{"old"}, f.runReceiver())
		assert.Empty(f, f.listBodies(q))
		f.requireStats(q, 0, 0)
	})
}

func TestLegacyKeyObeysLaterOperations(t *testing.T) {
	for name, test := range map[string]struct {
		operation func(*fixture, delayq.Delayer)
		expected  []string
	}{
		"Cancel":   {func(f *fixture, q delayq.Delayer) { require.NoError(f, q.Cancel(f.ctx, "k")) }, nil},
		"Schedule": {func(f *fixture, q delayq.Delayer) { f.schedule(q, "k", "new", time.Minute) }, []string{"new"}},
		"IfAbsent": {func(f *fixture, q delayq.Delayer) {
			require.NoError(f, q.Schedule(f.ctx, delayq.Message{Key: "k", Body: []byte("new"), IfAbsent: true}))
		}, []string{"old"}},
		"Cancel by the first release": {func(f *fixture, _ delayq.Delayer) {
			f.publishLegacyRecords(wire.Record{Kind: wire.Cancel, Key: wire.HashKey("k"), Token: wire.NewToken()})
		}, nil},
	} {
		for _, phase := range []string{"before adoption", "after adoption", "never adopted"} {
			t.Run(name+" "+phase, func(t *testing.T) {
				runOnBothWithMockClock(t, func(f *fixture) {
					f.scheduleLegacyKey(time.Hour)
					if phase == "after adoption" {
						require.Empty(f, f.runReceiver())
					}
					q := f.openHandle("")
					if test.operation(f, q); phase == "before adoption" {
						require.Empty(f, f.runReceiver())
					}
					f.advanceBy(time.Hour)
					assert.Equal(f, test.expected, f.runReceiver())
					f.requireStats(q, 0, 0)
				})
			})
		}
	}
}

// A second receiver repeats the adoption, so the broker can hold two copies with different tokens.
func TestAdoptionSurvivesACrashAtEveryStep(t *testing.T) {
	t.Parallel()
	for _, isCancelled := range []bool{false, true} {
		step := int64(1)
		for crashed := true; crashed; step++ {
			runWithMockClock(t, "amqp", func(f *fixture) {
				f.scheduleLegacyKey(time.Hour)
				var stepCount atomic.Int64
				p := f.startProcess(func(p *process) {
					if stepCount.Add(1) == step {
						p.kill()
					}
				})
				ctx, cancel := context.WithTimeout(f.ctx, time.Second)
				defer cancel()
				_, err := p.Receive(ctx)
				require.Error(f, err)
				synctest.Wait()
				crashed = p.isKilled()
				require.NoError(f, p.Close())
				time.Sleep(control.ClaimTimeout)
				require.Empty(f, f.runReceiver())

				q, expected := f.openHandle(""), []string{"old"}
				require.Equal(f, expected, f.listBodies(q))
				if isCancelled {
					require.NoError(f, q.Cancel(f.ctx, "k"))
					expected = nil
				}
				f.advanceBy(time.Hour)
				assert.Equal(f, expected, f.runReceiver())
				assert.Empty(f, f.listBodies(q))
				f.requireStats(q, 0, 0)
			})
			require.False(t, t.Failed(), "killed at step %d, isCancelled=%t", step, isCancelled)
		}
		require.Greater(t, step, int64(10))
	}
}
