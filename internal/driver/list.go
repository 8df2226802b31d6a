package driver

import (
	"cmp"
	"context"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"iter"
	"math"
	"strings"
	"time"

	"github.com/delayq/delayq"
)

// Position orders a listing. For a live message, Time is its due time. For a dead
// letter, Time is 0 and Seq rises in the order of dead-lettering.
type Position struct {
	Time int64
	Seq  uint64
}

// Compare returns -1, 0 or 1 as p is before, at or after other.
func (p Position) Compare(other Position) int {
	return cmp.Or(cmp.Compare(p.Time, other.Time), cmp.Compare(p.Seq, other.Seq))
}

// ListQuery is a validated delayq.Filter, and how far its listing has got. Times are Unix nanoseconds.
type ListQuery struct {
	KeyPrefix          string
	State              delayq.State
	DueFrom, DueBefore int64
	IncludeUnkeyed     bool
	// Recurring is not part of Matches, because each driver has its own way to find schedules.
	Recurring bool
	// After is the position that the page must follow. Sequence numbers start at 1.
	After Position
	// PageIndex counts the earlier pages of this call, so that pages can start small and grow.
	PageIndex int
	// DriverState is the driver's own, and is kept between the pages of one call. With it a
	// driver may reuse a page's Messages slice for the next page.
	DriverState any
}

// Matches reports whether the query selects a message.
func (q *ListQuery) Matches(key string, state delayq.State, due int64) bool {
	isDead := state == delayq.StateDead
	return (state == q.State || (q.State == 0 && !isDead)) && (key != "" || q.IncludeUnkeyed || isDead) &&
		q.DueFrom <= due && due < q.DueBefore && strings.HasPrefix(key, q.KeyPrefix)
}

// Page is the next messages of a listing, in order. It may be empty before the last page.
type Page struct {
	Messages []ListedMessage
	// Next is the After of the next page. It is unused if IsLast is set.
	Next   Position
	IsLast bool
}

// ListedMessage is a message without its Cursor, and the position from which that is made.
type ListedMessage struct {
	delayq.MessageInfo
	Position Position
}

// A cursor is one byte that tells a listing of dead letters from one of live messages, and a Position.
const cursorBytes = 17

func getCursorKind(state delayq.State) byte {
	if state == delayq.StateDead {
		return 'd'
	}
	return 'l'
}

func formatCursor(state delayq.State, p Position) string {
	b := append(make([]byte, 0, cursorBytes), getCursorKind(state))
	return base64.RawURLEncoding.EncodeToString(binary.BigEndian.AppendUint64(binary.BigEndian.AppendUint64(b, uint64(p.Time)), p.Seq))
}

// toBound returns t in Unix nanoseconds, clamped to their range, or unset for the zero time.
func toBound(t time.Time, unset int64) int64 {
	if t.IsZero() {
		return unset
	}
	if t.Unix() > math.MaxInt64/int64(time.Second) { // Sub would overflow
		return math.MaxInt64
	}
	return int64(t.Sub(time.Unix(0, 0)))
}

func newListQuery(f delayq.Filter) (ListQuery, error) {
	q := ListQuery{
		KeyPrefix: f.KeyPrefix, State: f.State, IncludeUnkeyed: f.IncludeUnkeyed, Recurring: f.Recurring,
		DueFrom: toBound(f.DueFrom, math.MinInt64), DueBefore: toBound(f.DueBefore, math.MaxInt64),
	}
	if f.State < 0 || f.State > delayq.StateDead {
		return q, fmt.Errorf("%w: Filter.State is %v", delayq.ErrInvalid, f.State)
	}
	if f.State != delayq.StateDead {
		q.After.Time = q.DueFrom
	}
	if f.Cursor != "" {
		b, err := base64.RawURLEncoding.DecodeString(f.Cursor)
		if err != nil || len(b) != cursorBytes || b[0] != getCursorKind(f.State) {
			return q, fmt.Errorf("%w: Filter.Cursor %.40q is not from a listing of this kind", delayq.ErrInvalid, f.Cursor)
		}
		if p := (Position{int64(binary.BigEndian.Uint64(b[1:])), binary.BigEndian.Uint64(b[9:])}); p.Compare(q.After) > 0 {
			q.After = p
		}
	}
	return q, nil
}

func (a *adapter) ListMessages(ctx context.Context, filter delayq.Filter) iter.Seq2[delayq.MessageInfo, error] {
	return func(yield func(delayq.MessageInfo, error) bool) {
		query, invalidErr := newListQuery(filter)
		for page := (Page{}); !page.IsLast && callPageHook(ctx, &query); query.After, query.PageIndex = page.Next, query.PageIndex+1 {
			err := cmp.Or(a.checkUsable(ctx), invalidErr)
			if err == nil {
				page, err = a.driver.ListMessages(ctx, &query)
			}
			if err != nil {
				yield(delayq.MessageInfo{}, err)
				return
			}
			for _, m := range page.Messages {
				if m.Cursor = formatCursor(m.State, m.Position); !yield(m.MessageInfo, nil) {
					return
				}
			}
		}
	}
}
