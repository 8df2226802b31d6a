package keyindex

import "github.com/google/btree"

// View is the live and superseded tokens in order of due time.
type View struct {
	live *btree.BTreeG[*Entry]
	// recurring holds the entries of live whose messages have a Cron.
	recurring  *btree.BTreeG[*Entry]
	tombstones *btree.BTreeG[tombstone]
}

// CloneView returns, in constant time, a View that later records do not change.
// It can be read without the lock.
func (v *View) CloneView() View {
	return View{v.live.Clone(), v.recurring.Clone(), v.tombstones.Clone()}
}

// IsRecurring reports whether e is a live token whose message has a Cron.
func (v *View) IsRecurring(e *Entry) bool { return v.recurring.Has(e) }

// SelectRecurring returns a View whose only live tokens are those.
func (v *View) SelectRecurring() View { return View{v.recurring, v.recurring, v.tombstones} }

// AscendAfter calls visit for each live token that follows the given due time and
// sequence number, until visit returns false.
func (v *View) AscendAfter(due int64, seq uint64, visit func(*Entry) bool) {
	v.live.AscendGreaterOrEqual(&Entry{Due: due, Seq: seq + 1}, visit)
}

// Counts is a number of tokens, by whether they are due.
type Counts struct{ Waiting, Due int }

// Count returns the numbers of live and of superseded tokens at time now. It omits those that a recovery has superseded.
func (v *View) Count(now int64) (live, superseded Counts) {
	v.live.Ascend(func(e *Entry) bool {
		if e.Due <= now {
			live.Due++
		}
		return e.Due <= now
	})
	live.Waiting, superseded.Waiting = v.live.Len()-live.Due, v.tombstones.Len()
	v.tombstones.AscendLessThan(tombstone{due: now + 1}, func(t tombstone) bool {
		if superseded.Waiting--; !t.mayBeLost {
			superseded.Due++
		}
		return true
	})
	return live, superseded
}
