package recovery

import (
	"cmp"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/delayq/delayq/internal/amqp/keyindex"
	"github.com/delayq/delayq/internal/amqp/wire"
)

const (
	// overdueThreshold is how late a message must be before it is suspected.
	overdueThreshold = int64(2 * time.Second)
	// answerTimeout is how long receivers have to answer. A handle waits twice as long for a
	// token that another handle has suspected, so that one of them normally does the work.
	answerTimeout = int64(3 * time.Second)
	// suspectInterval is how soon a handle suspects the same token again.
	suspectInterval = int64(30 * time.Second)
	// maxPassSize is the most tokens that one pass suspects.
	maxPassSize = 8192
	// maxEarlySuspectCount bounds the KeyHeld records that planner.isAfterReconnect can cause.
	maxEarlySuspectCount = 256
)

// planner decides which tokens are suspected and recovered. It does no I/O.
type planner struct {
	// suspectTimes holds when this handle last suspected each token.
	suspectTimes map[wire.Token]int64
	// checkpoint holds tokens that were overdue while the ready queue had a backlog. That
	// backlog has left the queue once the consumer's settled count reaches checkpointCount.
	checkpoint      map[wire.Token]bool
	checkpointCount uint64
	// isAfterReconnect lets one pass ignore the backlog. A stall begins at a boot, and its recovery
	// then proceeds while the backlog of the outage is delivered.
	isAfterReconnect bool
}

// plan is the work of one pass.
type plan struct {
	// missing are overdue, and are neither suspected nor known to be with a receiver.
	missing []*keyindex.Entry
	// unanswered have been suspected for long enough.
	unanswered []*keyindex.Entry
	// held are suspected, and this handle has them.
	held        []*keyindex.Entry
	hasSuspects bool
	// nextOverdueTime is when the earliest live token is overdue.
	nextOverdueTime int64
}

func (w *plan) hasCandidates() bool { return len(w.missing)+len(w.unanswered) > 0 }

func (p *planner) planPass(index *keyindex.Index, held map[wire.Token]bool, now int64) plan {
	maps.DeleteFunc(p.suspectTimes, func(_ wire.Token, suspectTime int64) bool { return now-suspectTime >= suspectInterval })
	result := plan{nextOverdueTime: math.MaxInt64}
	for suspect := range index.ListSuspects() {
		timeout := 2 * answerTimeout
		if _, isOwn := p.suspectTimes[suspect.Token]; isOwn {
			timeout = answerTimeout
		}
		if result.hasSuspects = true; held[suspect.Token] {
			result.held = append(result.held, suspect.Entry)
		} else if now-suspect.Since >= timeout {
			result.unanswered = append(result.unanswered, suspect.Entry)
		}
	}
	slices.SortFunc(result.unanswered, func(a, b *keyindex.Entry) int { return cmp.Or(cmp.Compare(a.Due, b.Due), cmp.Compare(a.Seq, b.Seq)) })
	index.AscendAfter(math.MinInt64, 0, func(e *keyindex.Entry) bool {
		if result.nextOverdueTime = min(result.nextOverdueTime, e.Due+overdueThreshold); e.Due+overdueThreshold > now {
			return false
		}
		if _, wasSuspected := p.suspectTimes[e.Token]; !wasSuspected && !held[e.Token] && !index.IsSuspected(e.Token) {
			result.missing = append(result.missing, e)
		}
		return len(result.missing) < maxPassSize
	})
	return result
}

// excludeQueued removes from work the tokens that may be among the readyCount messages of the ready queue.
func (p *planner) excludeQueued(work *plan, readyCount int, settledCount uint64) {
	if readyCount == 0 {
		p.checkpoint = nil
		return
	}
	var passed map[wire.Token]bool
	if p.checkpoint == nil || settledCount >= p.checkpointCount {
		// The factor allows for messages that a slow receiver returns to the tail.
		passed, p.checkpoint, p.checkpointCount = p.checkpoint, map[wire.Token]bool{}, settledCount+2*uint64(readyCount)
		for _, e := range slices.Concat(work.missing, work.unanswered) {
			p.checkpoint[e.Token] = true
		}
	}
	if p.isAfterReconnect && len(work.missing) <= maxEarlySuspectCount {
		return
	}
	mayBeQueued := func(e *keyindex.Entry) bool { return !passed[e.Token] }
	work.missing, work.unanswered = slices.DeleteFunc(work.missing, mayBeQueued), slices.DeleteFunc(work.unanswered, mayBeQueued)
}

func (p *planner) recordSuspects(entries []*keyindex.Entry, now int64) {
	if p.suspectTimes == nil {
		p.suspectTimes = map[wire.Token]int64{}
	}
	for _, e := range entries {
		p.suspectTimes[e.Token] = now
	}
}
