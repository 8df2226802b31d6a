package backend_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/simbroker"
)

var seedCount = flag.Int("seeds", 6, "how many seeds TestChaos tries")

func TestChaos(t *testing.T) {
	t.Parallel()
	for seed := range *seedCount {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			runWithSynctestClock(t, []string{"amqp", "amqp+plugin"}[seed%2], func(f *synctestFixture) { runChaos(f, uint64(seed)) })
		})
	}
}

// runChaos runs producers and receivers under random faults, and checks the deliveries against
// the confirmed operations.
func runChaos(f *synctestFixture, seed uint64) {
	var mu sync.Mutex
	rng := rand.New(rand.NewPCG(seed, 1))
	randomInt := func(n int) int { mu.Lock(); defer mu.Unlock(); return rng.IntN(n) }
	randomDelay := func(n int) time.Duration { return time.Duration(randomInt(n)) * time.Millisecond }
	var confirmed, cancelled, maybeCancelled, handled sync.Map
	var faultsStopped atomic.Bool
	f.OnPublish(func(simbroker.Publish) simbroker.PublishAction {
		time.Sleep(randomDelay(4))
		if n := randomInt(120); n < 4 && !faultsStopped.Load() {
			return simbroker.PublishAction(n)
		}
		return simbroker.Accept
	})
	params := "&ack_timeout=3s" + []string{"", "&max_bytes=8KiB", ""}[seed%3]
	var handles [3]atomic.Pointer[delayq.Delayer]
	for i := range handles {
		handles[i].Store(new(f.openWithRetries(f.Dial, params)))
	}

	ctx, stop := context.WithCancel(f.ctx)
	var receivers, producers sync.WaitGroup
	for i := range 6 {
		receivers.Go(func() {
			for ctx.Err() == nil {
				q := *handles[i%3].Load()
				receive := q.Receive
				if i == 5 {
					receive = q.TryReceive
				}
				d, err := receive(ctx)
				if err != nil {
					assert.True(f, errors.Is(err, delayq.ErrEmpty) || errors.Is(err, delayq.ErrClosed) || ctx.Err() != nil, "%v", err)
					time.Sleep(100 * time.Millisecond)
					continue
				}
				name := string(d.Body)
				assert.False(f, f.handleClock.Now().Before(d.Due), "%s is early", name)
				_, isCancelled := cancelled.Load(name)
				assert.False(f, isCancelled, "%s was superseded in time", name)
				time.Sleep(randomDelay(40) * time.Duration(1+randomInt(30)/29*30))
				switch n := randomInt(20); {
				case n < 3:
					_ = d.Release(ctx)
				case n < 6:
					_ = d.Retry(ctx, randomDelay(3000))
				case n == 6 && !faultsStopped.Load(): // it times out
				case d.Ack(ctx) == nil:
					handled.Store(name, true)
				}
			}
		})
	}
	for p := range 4 {
		producers.Go(func() {
			for i := range 60 {
				q, name := *handles[randomInt(3)].Load(), fmt.Sprint(p, "-", i)
				m := delayq.Message{Body: []byte(name), At: time.Now().Add(randomDelay(1 + randomInt(20000)))}
				if randomInt(2) == 0 {
					m.Key = name
				}
				if q.Schedule(f.newTimeoutContext(2*time.Second), m) == nil {
					confirmed.Store(name, true)
				}
				if time.Sleep(randomDelay(800)); m.Key != "" && randomInt(2) == 0 {
					maybeCancelled.Store(name, true)
					if (*handles[randomInt(3)].Load()).Cancel(f.newTimeoutContext(2*time.Second), name) == nil && f.handleClock.Now().Before(m.At) {
						cancelled.Store(name, true)
					}
				}
			}
		})
	}
	for range 16 {
		switch time.Sleep(randomDelay(4000)); randomInt(5) {
		case 0:
			f.DropConnections()
		case 1:
			f.Restart()
		case 2:
			f.SetAlarm(true)
			time.Sleep(randomDelay(3000))
			f.SetAlarm(false)
		case 3:
			f.SetDown(true)
			f.DropConnections()
			time.Sleep(randomDelay(3000))
			f.SetDown(false)
		case 4:
			require.NoError(f, (*handles[randomInt(3)].Swap(new(f.openWithRetries(f.Dial, params)))).Close())
		}
	}
	producers.Wait()
	faultsStopped.Store(true)
	time.Sleep(70 * time.Second)
	confirmed.Range(func(name, _ any) bool {
		_, done := handled.Load(name)
		_, mayBeCancelled := maybeCancelled.Load(name)
		return assert.True(f, done || mayBeCancelled, "%s was never handled", name)
	})
	assert.Zero(f, f.Depth(readyQueue)+f.Depth("delayq1.trial-v2.q"))
	f.requireEmpty((*handles[0].Load()).Dead())
	stop()
	receivers.Wait()
	for i := range handles {
		require.NoError(f, (*handles[i].Load()).Close())
	}
	synctest.Wait()
	assert.Zero(f, f.Connections())
}
