package backend_test

import (
	"context"
	"math"
	"slices"
	"sync"
	"testing/synctest"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/internal/amqp/keyindex"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/amqp/wire"
	"github.com/delayq/delayq/internal/simbroker"
)

// compactionScheduler blocks each write of a compaction, so that a test can
// interleave it with other operations. It also records the key stream's messages.
type compactionScheduler struct {
	*fixture

	mu        sync.Mutex
	published []simbroker.Publish
	blocked   []chan struct{}
	claims    []wire.Claim
	isStopped bool
}

// duplicateType marks the test's own publishes, which are never blocked.
const duplicateType = "duplicate"

func newCompactionScheduler(f *fixture) *compactionScheduler {
	s := &compactionScheduler{fixture: f}
	f.OnPublish(func(p simbroker.Publish) simbroker.PublishAction {
		if p.Type != duplicateType {
			s.handlePublish(p)
		}
		return simbroker.Accept
	})
	return s
}

func (s *compactionScheduler) handlePublish(p simbroker.Publish) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if r, _ := wire.DecodeControlRecord(p.Body); p.Key == "control" && r.Claim.Task == "compact" {
		s.claims = append(s.claims, r.Claim)
	}
	if p.Key != "keys" {
		return
	}
	if _, records, _ := wire.DecodeKeyBatch(nil, p.Body); !s.isStopped && records[0].Kind >= wire.KeyRelocation && records[0].Kind <= wire.KeySnapshotEnd {
		released := make(chan struct{})
		s.blocked = append(s.blocked, released)
		s.mu.Unlock()
		select {
		case <-released:
		case <-s.ctx.Done():
		}
		s.mu.Lock()
	}
	s.published = append(s.published, p)
}

// releaseWrite lets the blocked write at fraction (0 to 1) of the list proceed, if there is one.
func (s *compactionScheduler) releaseWrite(fraction float64) {
	s.mu.Lock()
	if i := int(fraction * float64(len(s.blocked))); len(s.blocked) > 0 {
		close(s.blocked[i])
		s.blocked = slices.Delete(s.blocked, i, i+1)
	}
	s.mu.Unlock()
	synctest.Wait()
}

// expireClaims ends every compaction claim while its owner still works, as control.ClaimTimeout does.
func (s *compactionScheduler) expireClaims() {
	s.mu.Lock()
	claims := s.claims
	s.claims = nil
	s.mu.Unlock()
	for _, claim := range claims {
		s.publishDirect("control", (&wire.ControlRecord{Release: claim}).Encode())
	}
}

func (s *compactionScheduler) stop() {
	s.mu.Lock()
	for _, released := range s.blocked {
		close(released)
	}
	s.blocked, s.isStopped = nil, true
	s.mu.Unlock()
	synctest.Wait()
}

func (f *fixture) publishDirect(key string, body []byte) {
	f.runOnChannel(func(ch transport.Channel) error {
		return ch.Publish("delayq1.direct-v2.q", key, false, false, amqp.Publishing{Type: duplicateType, Body: body})
	})
	synctest.Wait()
}

// duplicateRecord writes an earlier stream message again, as a lost connection's last publish can arrive late.
func (m *model) duplicateRecord(fraction float64) {
	m.compaction.mu.Lock()
	published := m.compaction.published
	m.compaction.mu.Unlock()
	if len(published) > 0 {
		m.publishDirect("keys", published[int(fraction*float64(len(published)))].Body)
	}
}

// stepCompactors lets up to three compaction writes proceed, and replaces a killed compactor.
func (m *model) stepCompactors() {
	m.compaction.expireClaims()
	time.Sleep(time.Second) // the compactor that lost the claim tries again
	synctest.Wait()
	for range 3 {
		m.compaction.releaseWrite(m.rng.Float64())
	}
	for i := firstCompactor; i < processCount; i++ {
		if m.processes[i].isKilled() {
			m.startModelProcess(i, nil)
		}
	}
}

func (f *fixture) readKeyStream() (messages []amqp.Delivery) {
	conn, err := f.Dial(context.Background(), transport.Target{})
	require.NoError(f, err)
	defer conn.Close()
	messages, err = transport.ReadStream(conn, keyStream, 0, math.MaxUint16)
	require.NoError(f, err)
	return messages
}

// checkReplicas requires that a reader that starts at any snapshot's start record, or
// just after it, reaches the state of one that read everything, if a whole snapshot follows.
func (m *model) checkReplicas() {
	messages := m.readKeyStream()
	firstStarts, unfinished, lastCompleteStart := map[wire.Token]int{}, map[wire.Token]bool{}, -1
	var offsets []int
	for offset := range messages {
		_, records, err := wire.DecodeKeyBatch(nil, messages[offset].Body)
		require.NoError(m, err)
		switch r := records[0]; r.Kind {
		case wire.KeySnapshotStart:
			if offsets = append(offsets, offset, offset+1); firstStarts[r.Token] == 0 {
				firstStarts[r.Token], unfinished[r.Token] = offset, true
			}
		case wire.KeySnapshotEnd:
			if unfinished[r.Token] && firstStarts[r.Token] < lastCompleteStart {
				m.coverage["concurrent snapshots"]++
			}
			delete(unfinished, r.Token)
			lastCompleteStart = max(lastCompleteStart, firstStarts[r.Token])
		case wire.KeyRelocation:
			m.coverage["relocation"]++
		default:
		}
	}
	m.coverage["abandoned snapshot"] += len(unfinished)
	require.Positive(m, lastCompleteStart, "no snapshot was completed")
	expected := m.replayKeyStream(messages)
	for _, offset := range offsets {
		if offset <= lastCompleteStart {
			require.ElementsMatch(m, expected, m.replayKeyStream(messages[offset:]), "a reader that starts at offset %d", offset)
		}
	}
}

// replayKeyStream returns the snapshot entries of a new Replica that has read messages.
func (f *fixture) replayKeyStream(messages []amqp.Delivery) (entries []wire.KeyRecord) {
	replica, now := keyindex.NewReplica(), f.clock.Now().UnixNano()
	for i := range messages {
		if _, err := replica.ApplyMessage(transport.GetStreamOffset(&messages[i]), messages[i].Body, now); err != nil {
			f.Fatal(err)
		}
	}
	start := wire.KeyRecord{Kind: wire.KeySnapshotStart, Token: wire.NewToken()}
	replica.RequestSnapshot(start.Token)
	_, err := replica.ApplyMessage(math.MaxInt32, start.AppendTo(wire.EncodeKeyBatchHeader(now)), now)
	require.NoError(f, err)
	for record := range replica.TakeRequestedSnapshot().ListRecords() {
		entries, err = wire.DecodeKeyRecords(entries, record.Content)
		require.NoError(f, err)
	}
	return entries
}
