package keystream

import (
	"cmp"
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"time"

	"github.com/delayq/delayq/internal/amqp/keyindex"
	"github.com/delayq/delayq/internal/amqp/streamlog"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/wire"
	"github.com/delayq/delayq/internal/wait"
)

const (
	// compactionTask names the claim, and the cursor of the last snapshot, in the control stream.
	compactionTask = "compact"
	// relocationFactor bounds the content that one compaction copies, as a multiple of
	// the traffic since the last. So compaction never feeds itself.
	relocationFactor     = 4
	relocationBatchSize  = 1024
	compactionRetryDelay = time.Second
	// checkTimeout bounds how long a caller waits for the compaction that its write has triggered.
	checkTimeout = 30 * time.Second
)

// Limits are the sizes that govern compaction. Tests scale them down.
type Limits struct {
	// RetentionBytes is how much of the stream the broker keeps.
	RetentionBytes int64
	// MinTrafficBytes is the least that is written between two snapshots.
	MinTrafficBytes int64
}

// DefaultLimits returns the limits for a real broker.
func DefaultLimits() Limits {
	return Limits{RetentionBytes: topology.KeyRetentionBytes, MinTrafficBytes: 4 << 20}
}

// compactor writes snapshots, so that a new reader need not replay history, and
// copies live content forward before retention drops it. Every handle that reads
// the stream has one, and a claim lets one at a time work. Two at once are harmless.
type compactor struct {
	cfg      Config
	log      *streamlog.Log
	machine  *machine
	contents *contentReader
	cancel   context.CancelFunc
	done     chan struct{}

	// checkDue means that this handle's writes have selected it to check the stream.
	checkDue atomic.Bool
	checks   chan chan struct{}
}

func startCompactor(cfg Config, log *streamlog.Log, m *machine, contents *contentReader) *compactor {
	ctx, cancel := context.WithCancel(context.Background())
	c := &compactor{cfg: cfg, log: log, machine: m, contents: contents, cancel: cancel, done: make(chan struct{}), checks: make(chan chan struct{})}
	go c.run(ctx)
	return c
}

// recordWrite selects this handle at random, once on average for each 1/64 of the
// retention that is written. So producers compact even if no consumer runs.
func (c *compactor) recordWrite(size int) {
	if rand.Int64N(c.cfg.Limits.RetentionBytes/64) < int64(size) {
		c.checkDue.Store(true)
	}
}

func (c *compactor) awaitCheck(ctx context.Context) {
	if !c.checkDue.Load() || !c.checkDue.Swap(false) {
		return
	}
	c.log.Lock()
	isReading := c.machine.replica.IsCurrent()
	c.log.Unlock()
	if isReading && !c.isSnapshotOverdue() {
		return // it compacts in the background
	}
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	checked := make(chan struct{})
	for checks := c.checks; ; checks = nil {
		select {
		case checks <- checked:
			continue
		case <-checked:
		case <-ctx.Done():
		case <-c.done:
		}
		return
	}
}

func (c *compactor) run(ctx context.Context) {
	defer close(c.done)
	for {
		checked := make(chan struct{})
		select {
		case <-c.machine.snapshotNeeded:
		case checked = <-c.checks:
		case <-ctx.Done():
			return
		}
		compacted, err := c.compactIfNeeded(ctx)
		close(checked)
		if err != nil && ctx.Err() == nil {
			c.cfg.Log.Warn("delayq: cannot compact the key stream", "error", c.cfg.Spec.AddRemediation(err))
		}
		if !compacted && c.isSnapshotNeeded() { // another handle has the claim, or this one failed
			wait.Sleep(ctx, compactionRetryDelay)
		}
	}
}

func (c *compactor) isSnapshotNeeded() bool {
	c.log.Lock()
	defer c.log.Unlock()
	return c.machine.needsSnapshot()
}

// isSnapshotOverdue reports whether the traffic since the last snapshot exceeds 1/8 of
// the retention. Writers then wait for compaction, and it ignores another handle's claim.
func (c *compactor) isSnapshotOverdue() bool {
	c.log.Lock()
	defer c.log.Unlock()
	return c.machine.replica.Usage.NeedsSnapshot(c.cfg.Limits.RetentionBytes / 8)
}

func (c *compactor) compactIfNeeded(ctx context.Context) (compacted bool, err error) {
	if err := c.log.ReadCurrent(ctx, func() {}); err != nil || !c.isSnapshotNeeded() {
		return false, err
	}
	s, err := c.log.Connection.GetSession(ctx, true)
	if err != nil {
		return false, err
	}
	control := c.cfg.Control
	if err := control.Refresh(s.Conn); err != nil && !c.cfg.Spec.RepairStreams(s.Conn, err) {
		return false, err
	}
	claim, won, err := control.ClaimTask(ctx, s.Conn, compactionTask)
	if !won && !c.isSnapshotOverdue() {
		return false, err
	}
	claim.Task = compactionTask // a lost claim can be empty, and ReleaseTask names the cursor by it
	cursor := control.GetCursor(compactionTask)
	snapshot, err := c.writeSnapshot(ctx)
	if err == nil {
		cursor = snapshot.Start
		err = c.relocateContents(ctx, snapshot)
	}
	err = errors.Join(err, control.ReleaseTask(ctx, claim, cursor))
	return err == nil, err
}

func (c *compactor) appendRecords(ctx context.Context, records ...wire.KeyRecord) error {
	encoded, _ := encodeRecords(records)
	return c.log.Append(ctx, encoded, nil)
}

func (c *compactor) writeSnapshot(ctx context.Context) (snapshot *keyindex.Snapshot, err error) {
	token := wire.NewToken()
	c.log.Lock()
	c.machine.replica.RequestSnapshot(token)
	c.log.Unlock()
	if err := c.appendRecords(ctx, wire.KeyRecord{Kind: wire.KeySnapshotStart, Token: token}); err != nil {
		return nil, err
	}
	if err := c.log.ReadCurrent(ctx, func() { snapshot = c.machine.replica.TakeRequestedSnapshot() }); err != nil {
		return nil, err
	}
	if snapshot == nil {
		return nil, errors.New("the reader restarted during a snapshot")
	}
	for record := range snapshot.ListRecords() {
		if err := c.appendRecords(ctx, record); err != nil {
			return nil, err
		}
	}
	return snapshot, nil
}

// relocateContents appends again the live content that is more than half the retention behind, oldest first.
func (c *compactor) relocateContents(ctx context.Context, snapshot *keyindex.Snapshot) error {
	var old []*keyindex.Entry
	limitKiB := c.cfg.Limits.RetentionBytes >> 10
	snapshot.AscendAfter(math.MinInt64, 0, func(e *keyindex.Entry) bool {
		if ageKiB := int64(uint32(snapshot.Position>>10) - e.PositionKiB); ageKiB > limitKiB/2 && ageKiB < 2*limitKiB {
			old = append(old, e)
		}
		return true
	})
	slices.SortFunc(old, func(a, b *keyindex.Entry) int { return cmp.Compare(a.Offset, b.Offset) })
	for budget := relocationFactor * snapshot.TrafficBytes; budget > 0 && len(old) > 0; {
		envelopes, readCount, err := c.contents.readRetainedEnvelopes(ctx, old[:min(len(old), relocationBatchSize)], min(budget, c.cfg.Spec.Config.MaxBytes/4))
		if err != nil {
			return err
		}
		records := make([]wire.KeyRecord, len(envelopes))
		for i := range envelopes {
			records[i] = envelopes[i].NewKeyRecord(wire.KeyRelocation)
			records[i].Content = envelopes[i].Encode()
			budget -= int64(len(records[i].Content))
		}
		if err := c.appendRecords(ctx, records...); err != nil {
			return err
		}
		old = old[readCount:]
	}
	return nil
}
