package httpapi

import (
	"strings"
	"time"

	"github.com/delayq/delayq"
)

// messageFilter is the conditions that a listing and a selection of dead letters share. A message
// must meet all of them.
type messageFilter struct {
	keyPrefix, messageType, reasonSubstring string
	// reason is nil for any reason.
	reason             *string
	dueFrom, dueBefore time.Time
}

func (q *query) getMessageFilter() messageFilter {
	f := messageFilter{
		keyPrefix: q.values.Get("key_prefix"), messageType: q.values.Get("type"), reasonSubstring: q.values.Get("reason_contains"),
		dueFrom: q.getValue("due_from", time.Time{}, parseBound), dueBefore: q.getValue("due_before", time.Time{}, parseBound),
	}
	if q.values.Has("reason") {
		f.reason = new(q.values.Get("reason"))
	}
	return f
}

func (f *messageFilter) matchesMessage(m *delayq.MessageInfo) bool {
	reason := getReason(m)
	return strings.HasPrefix(m.Key, f.keyPrefix) && (f.messageType == "" || m.Type == f.messageType) &&
		(f.reason == nil || reason == *f.reason) && strings.Contains(reason, f.reasonSubstring) &&
		(f.dueFrom.IsZero() || !m.Due.Before(f.dueFrom)) && (f.dueBefore.IsZero() || m.Due.Before(f.dueBefore))
}

// getReason returns the reason as responses show it, so that a client can select by that text.
func getReason(m *delayq.MessageInfo) string { return strings.ToValidUTF8(m.Reason, "\ufffd") }
