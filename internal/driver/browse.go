package driver

import (
	"context"

	"github.com/delayq/delayq"
)

type pageHookKey struct{}

// WithPageHook returns a context that makes ListMessages call hook before each page but the first,
// with the cursor from which that page continues. If hook returns false, the listing ends with no
// error. This bounds the work of a filter that yields nothing. A context passes through any wrapper.
func WithPageHook(ctx context.Context, hook func(cursor string) bool) context.Context {
	return context.WithValue(ctx, pageHookKey{}, hook)
}

// callPageHook reports whether the listing continues with query.
func callPageHook(ctx context.Context, query *ListQuery) bool {
	hook, ok := ctx.Value(pageHookKey{}).(func(string) bool)
	return !ok || query.PageIndex == 0 || hook(formatCursor(query.State, query.After))
}

// NewFilterAtCursor returns a filter whose listing starts with the message that has this cursor,
// unless that message is gone. It reports false if no driver made the cursor.
func NewFilterAtCursor(cursor string) (delayq.Filter, bool) {
	for _, state := range []delayq.State{0, delayq.StateDead} {
		if query, err := newListQuery(delayq.Filter{State: state, Cursor: cursor}); err == nil && query.After.Seq > 0 {
			query.After.Seq--
			return delayq.Filter{State: state, Cursor: formatCursor(state, query.After)}, true
		}
	}
	return delayq.Filter{}, false
}
