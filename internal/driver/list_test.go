package driver

import (
	"context"
	"errors"
	"math"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
)

func TestTimeBoundsAreClamped(t *testing.T) {
	const unset = 42
	for name, test := range map[string]struct {
		bound    time.Time
		expected int64
	}{
		"zero":           {time.Time{}, unset},
		"epoch":          {time.Unix(0, 0), 0},
		"before 1970":    {time.Unix(-1, 0), -1e9},
		"another zone":   {time.Unix(5, 7).In(time.FixedZone("", 3600)), 5e9 + 7},
		"last in range":  {time.Unix(0, math.MaxInt64-1), math.MaxInt64 - 1},
		"past the range": {time.Unix(0, math.MaxInt64).Add(1), math.MaxInt64},
		"year 9999":      {time.Date(9999, 1, 1, 0, 0, 0, 0, time.UTC), math.MaxInt64},
		"year 1000":      {time.Date(1000, 1, 1, 0, 0, 0, 0, time.UTC), math.MinInt64},
	} {
		assert.Equal(t, test.expected, toBound(test.bound, unset), name)
	}
}

func TestListingStartsAtCursorOrDueFrom(t *testing.T) {
	live, dead := formatCursor(delayq.StateReady, Position{-5, 7}), formatCursor(delayq.StateDead, Position{0, math.MaxUint64})
	for name, test := range map[string]struct {
		filter   delayq.Filter
		expected Position
	}{
		"zero filter":             {delayq.Filter{}, Position{Time: math.MinInt64}},
		"DueFrom":                 {delayq.Filter{DueFrom: time.Unix(0, 9)}, Position{Time: 9}},
		"cursor":                  {delayq.Filter{Cursor: live}, Position{-5, 7}},
		"cursor of another state": {delayq.Filter{Cursor: live, State: delayq.StateWaiting}, Position{-5, 7}},
		"cursor at DueFrom":       {delayq.Filter{Cursor: live, DueFrom: time.Unix(0, -5)}, Position{-5, 7}},
		"cursor before DueFrom":   {delayq.Filter{Cursor: live, DueFrom: time.Unix(0, 9)}, Position{Time: 9}},
		"dead ignores DueFrom":    {delayq.Filter{State: delayq.StateDead, DueFrom: time.Unix(0, 9)}, Position{}},
		"dead cursor":             {delayq.Filter{State: delayq.StateDead, Cursor: dead}, Position{Seq: math.MaxUint64}},
	} {
		query, err := newListQuery(test.filter)
		require.NoError(t, err, name)
		assert.Equal(t, test.expected, query.After, name)
	}
}

func TestQueryMatches(t *testing.T) {
	dueRange := delayq.Filter{DueFrom: time.Unix(0, 10), DueBefore: time.Unix(0, 20)}
	for name, test := range map[string]struct {
		filter   delayq.Filter
		key      string
		state    delayq.State
		due      int64
		expected bool
	}{
		"live":                  {delayq.Filter{}, "k", delayq.StateInFlight, 0, true},
		"dead is not live":      {delayq.Filter{}, "k", delayq.StateDead, 0, false},
		"unkeyed":               {delayq.Filter{}, "", delayq.StateReady, 0, false},
		"IncludeUnkeyed":        {delayq.Filter{IncludeUnkeyed: true}, "", delayq.StateReady, 0, true},
		"unkeyed dead letter":   {delayq.Filter{State: delayq.StateDead}, "", delayq.StateDead, 0, true},
		"another state":         {delayq.Filter{State: delayq.StateReady}, "k", delayq.StateWaiting, 0, false},
		"prefix":                {delayq.Filter{KeyPrefix: "ab"}, "abc", delayq.StateReady, 0, true},
		"prefix inside the key": {delayq.Filter{KeyPrefix: "bc"}, "abc", delayq.StateReady, 0, false},
		"before DueFrom":        {dueRange, "k", delayq.StateReady, 9, false},
		"at DueFrom":            {dueRange, "k", delayq.StateReady, 10, true},
		"before DueBefore":      {dueRange, "k", delayq.StateReady, 19, true},
		"at DueBefore":          {dueRange, "k", delayq.StateReady, 20, false},
	} {
		query, err := newListQuery(test.filter)
		require.NoError(t, err, name)
		assert.Equal(t, test.expected, query.Matches(test.key, test.state, test.due), name)
	}
}

// pagedDriver returns its pages in order, and then errNoPage.
type pagedDriver struct {
	Driver
	pages   []Page
	queries []ListQuery
}

var errNoPage = errors.New("the driver has no more pages")

func (d *pagedDriver) ListMessages(_ context.Context, query *ListQuery) (Page, error) {
	if d.queries = append(d.queries, *query); query.PageIndex >= len(d.pages) {
		return Page{}, errNoPage
	}
	return d.pages[query.PageIndex], nil
}

func (*pagedDriver) Close() error { return nil }

func newPage(seq uint64, isLast bool) Page {
	m := ListedMessage{State: delayq.StateWaiting, Position: Position{Seq: seq}}
	return Page{Messages: []ListedMessage{m}, Next: m.Position, IsLast: isLast}
}

func collectCursors(ctx context.Context, q delayq.Delayer, filter delayq.Filter, afterEach func()) (cursors []string, errs []error) {
	for info, err := range q.ListMessages(ctx, filter) {
		if err != nil {
			errs = append(errs, err)
		} else {
			cursors = append(cursors, info.Cursor)
			afterEach()
		}
	}
	return cursors, errs
}

func TestInvalidFilterDoesNotReachTheDriver(t *testing.T) {
	live := formatCursor(delayq.StateReady, Position{})
	for name, test := range map[string]struct {
		filter   delayq.Filter
		expected string
	}{
		"negative state":         {delayq.Filter{State: -1}, "Filter.State is State(-1)"},
		"state past the last":    {delayq.Filter{State: delayq.StateDead + 1}, "Filter.State is State(5)"},
		"cursor is not base64":   {delayq.Filter{Cursor: "\x1b[2J"}, `Filter.Cursor "\x1b[2J"`},
		"short cursor":           {delayq.Filter{Cursor: live[:20]}, "Filter.Cursor"},
		"long cursor":            {delayq.Filter{Cursor: live + "AAAA"}, "Filter.Cursor"},
		"live cursor, dead list": {delayq.Filter{Cursor: live, State: delayq.StateDead}, "Filter.Cursor"},
		"dead cursor, live list": {delayq.Filter{Cursor: formatCursor(delayq.StateDead, Position{})}, "Filter.Cursor"},
	} {
		d := &pagedDriver{}
		_, errs := collectCursors(t.Context(), NewDelayer(d, clock.NewMock()), test.filter, func() {})
		require.Len(t, errs, 1, name)
		require.ErrorIs(t, errs[0], delayq.ErrInvalid, name)
		require.ErrorContains(t, errs[0], test.expected, name)
		assert.Empty(t, d.queries, name)
	}
}

func TestListingContinuesPastAnEmptyPage(t *testing.T) {
	d := &pagedDriver{pages: []Page{newPage(1, false), {Next: Position{Seq: 5}}, newPage(6, true)}}
	cursors, errs := collectCursors(t.Context(), NewDelayer(d, clock.NewMock()), delayq.Filter{}, func() {})
	require.Empty(t, errs)
	assert.Equal(t, []string{formatCursor(delayq.StateWaiting, Position{Seq: 1}), formatCursor(delayq.StateWaiting, Position{Seq: 6})}, cursors)
	require.Len(t, d.queries, 3)
	assert.Equal(t, []Position{{Seq: 1}, {Seq: 5}}, []Position{d.queries[1].After, d.queries[2].After})
}

func TestEachIterationStartsAgainAndCanStopEarly(t *testing.T) {
	d := &pagedDriver{pages: []Page{newPage(1, false), newPage(2, true)}}
	listing := NewDelayer(d, clock.NewMock()).ListMessages(t.Context(), delayq.Filter{})
	for range 2 {
		for _, err := range listing {
			require.NoError(t, err)
			break
		}
	}
	require.Len(t, d.queries, 2)
	assert.Equal(t, d.queries[0], d.queries[1])
}

func TestListingEndsWithOneError(t *testing.T) {
	for expected, interrupt := range map[error]func(delayq.Delayer, context.CancelFunc){
		errNoPage:        func(delayq.Delayer, context.CancelFunc) {},
		context.Canceled: func(_ delayq.Delayer, cancel context.CancelFunc) { cancel() },
		delayq.ErrClosed: func(q delayq.Delayer, _ context.CancelFunc) { require.NoError(t, q.Close()) },
	} {
		ctx, cancel := context.WithCancel(t.Context())
		q := NewDelayer(&pagedDriver{pages: []Page{newPage(1, false)}}, clock.NewMock())
		cursors, errs := collectCursors(ctx, q, delayq.Filter{}, func() { interrupt(q, cancel) })
		cancel()
		assert.Len(t, cursors, 1)
		assert.Equal(t, []error{expected}, errs)
	}
}
