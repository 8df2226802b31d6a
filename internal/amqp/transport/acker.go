package transport

import (
	"context"
	"slices"
	"sync"

	"github.com/google/btree"

	"github.com/delayq/delayq/internal/wait"
)

// maxOutstandingCommands is the broker's quorum_commands_soft_limit.
const maxOutstandingCommands = 32

// Acker sends a channel's acks and requeues in the background, so that a caller
// never blocks on the socket, and merges runs of them into one frame.
type Acker struct {
	ch      Channel
	pending chan struct{}

	mu             sync.Mutex
	acks, requeues []uint64

	sendMu sync.Mutex
	// unsettled holds every tag up to highestTag that has not been sent. A multiple ack settles
	// all lower tags, so it must stop below the lowest of these.
	unsettled  *btree.BTreeG[uint64]
	highestTag uint64
	// settledCount is the number of tags sent, an upper bound on the broker's resulting queue
	// commands.
	settledCount int
}

// NewAcker returns an Acker through which every delivery of ch must be settled.
func NewAcker(ch Channel) *Acker {
	return &Acker{ch: ch, pending: make(chan struct{}, 1), unsettled: btree.NewOrderedG[uint64](32)}
}

// Add acknowledges or requeues a delivery, without blocking.
func (a *Acker) Add(tag uint64, requeue bool) {
	a.mu.Lock()
	if requeue {
		a.requeues = append(a.requeues, tag)
	} else {
		a.acks = append(a.acks, tag)
	}
	a.mu.Unlock()
	wait.Signal(a.pending)
}

// Run sends added settlements until ctx ends or a write fails.
func (a *Acker) Run(ctx context.Context) error {
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-a.pending:
			if err := a.Flush(); err != nil {
				return err
			}
		}
	}
}

// Flush sends the pending acks and requeues.
func (a *Acker) Flush() error {
	a.sendMu.Lock()
	defer a.sendMu.Unlock()
	a.mu.Lock()
	acks, requeues := a.acks, a.requeues
	a.acks, a.requeues = nil, nil
	a.mu.Unlock()
	if err := a.send(acks, a.ch.Ack); err != nil {
		return err
	}
	return a.send(requeues, func(tag uint64, multiple bool) error { return a.ch.Nack(tag, multiple, true) })
}

func (a *Acker) send(tags []uint64, settle func(tag uint64, multiple bool) error) error {
	slices.Sort(tags)
	a.settledCount += len(tags)
	for _, tag := range tags {
		if tag <= a.highestTag {
			a.unsettled.Delete(tag)
			continue
		}
		for a.highestTag++; a.highestTag < tag; a.highestTag++ {
			a.unsettled.ReplaceOrInsert(a.highestTag)
		}
	}
	mergeableCount := len(tags)
	if lowest, ok := a.unsettled.Min(); ok {
		mergeableCount, _ = slices.BinarySearch(tags, lowest)
	}
	for i := max(mergeableCount-1, 0); i < len(tags); i++ {
		if err := settle(tags[i], i < mergeableCount && mergeableCount > 1); err != nil {
			return err
		}
	}
	return nil
}

// Drain flushes and waits until queue has applied the settlements. A channel with 32 commands
// outstanding buffers further acks until the queue has applied those, and drops them if it
// closes first. A basic.get follows them through the queue's log, and the passive declare lets
// the channel send the buffered acks.
func (a *Acker) Drain(queue string) error {
	if err := a.Flush(); err != nil {
		return err
	}
	a.sendMu.Lock()
	defer a.sendMu.Unlock()
	if a.settledCount < maxOutstandingCommands {
		return nil
	}
	if _, _, err := a.ch.Get(queue, false); err != nil { // closing the channel requeues the message
		return err
	}
	_, err := CountMessages(a.ch, queue)
	return err
}
