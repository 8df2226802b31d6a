package httpapi

import (
	"context"
	"encoding/json/v2"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/delayq/delayq"
)

// contentFields are the fields of an update that only a replacement can change.
var contentFields = []string{"body", "header", "type", "cron"}

// messageUpdate is the body of a PATCH request.
type messageUpdate struct {
	values delayq.Message
	// has holds the names of the fields that the request sets.
	has map[string]bool
	// expectedID is zero if the request has no precondition.
	expectedID delayq.ID
}

func decodeUpdate(body []byte) (u messageUpdate, err error) {
	if len(body) == 0 || body[0] != '{' {
		return u, newProblem(codeInvalid, `the request body is not a JSON object such as {"after":"1h"}`)
	}
	msgs, err := decodeMessages(body, 1)
	if err != nil {
		return u, err
	}
	u.values = msgs[0]
	if u.has, err = listFieldNames(body); err != nil {
		return u, err
	}
	permitted := append([]string{"at", "after", "id"}, contentFields...)
	for _, name := range slices.Sorted(maps.Keys(u.has)) {
		if !slices.Contains(permitted, name) {
			return u, newFieldProblem(name, "cannot be updated: the fields are %s", strings.Join(permitted, ", "))
		}
	}
	// jsonmessage reads an empty time as an omitted one, which here would mean "now".
	var texts struct {
		ID    *string `json:"id,case:ignore"`
		At    *string `json:"at,case:ignore"`
		After any     `json:"after,case:ignore"`
	}
	switch err := json.Unmarshal(body, &texts); {
	case err != nil:
		return u, newFieldProblem("id", "must be a string")
	case texts.At != nil && *texts.At == "":
		return u, newFieldProblem("at", "the time is empty")
	case texts.After == "":
		return u, newFieldProblem("after", "the duration is empty")
	case !u.changesTime() && !u.changesContent():
		return u, newProblem(codeInvalid, "the update changes nothing: set at, after, or one of %s", strings.Join(contentFields, ", "))
	case texts.ID != nil:
		if u.expectedID, err = parseID(*texts.ID); err != nil {
			return u, newFieldProblem("id", "%v", err)
		}
	}
	return u, nil
}

func (u *messageUpdate) changesTime() bool { return u.has["at"] || u.has["after"] }

func (u *messageUpdate) changesContent() bool {
	return slices.ContainsFunc(contentFields, func(name string) bool { return u.has[name] })
}

// mergeContent returns m with the update's content.
func (u *messageUpdate) mergeContent(m delayq.MessageInfo) delayq.MessageInfo {
	if u.has["body"] {
		m.Body = u.values.Body
	}
	if u.has["header"] {
		m.Header = u.values.Header
	}
	if u.has["type"] {
		m.Type = u.values.Type
	}
	if u.has["cron"] {
		m.Cron = u.values.Cron
	}
	return m
}

func updateMessage(c *call) error {
	key, format := c.query.getKey(), c.query.getBodyFormat()
	if c.query.err != nil {
		return c.query.err
	}
	body, err := c.readBody(c.cfg.MaxRequestBytes)
	if err != nil {
		return err
	}
	update, err := decodeUpdate(body)
	if err != nil {
		return err
	}
	ctx, cancel := c.startTimeout()
	defer cancel()
	m, err := applyUpdate(ctx, c.queue, key, &update)
	if err != nil {
		return err
	}
	return c.writeJSON(format.encodeMessage(m))
}

// applyUpdate returns the message after the update. The key's lock keeps two updates from
// overwriting each other's fields.
func applyUpdate(ctx context.Context, q *servedQueue, key string, u *messageUpdate) (m delayq.MessageInfo, err error) {
	now := q.getTime()
	if p := validateMessage(delayq.Message{At: u.values.At, After: u.values.After}, now); p != nil {
		return m, p
	}
	unlock, err := q.keyLocks.lockKey(ctx, key)
	if err != nil {
		return m, err
	}
	defer unlock()
	if m, err = q.Delayer.GetMessage(ctx, key); err != nil {
		return m, err
	}
	if u.has["id"] && m.ID != u.expectedID {
		return m, newProblem(codeConflict, "the key's message has been replaced: its ID is now %v", m.ID).withField("id")
	}
	if u.changesTime() {
		m.Due = u.values.Due(now)
	}
	if u.changesContent() {
		m = u.mergeContent(m)
		m.ID, m.Attempt = delayq.ID{}, 1 // Schedule does not return the new ID
		if err := replaceMessage(ctx, q.Delayer, m, now); err != nil {
			return m, err
		}
	}
	// A recurring message cannot be scheduled with a time.
	if u.changesTime() && (!u.changesContent() || m.Cron != "") {
		if err := q.Delayer.RescheduleMessage(ctx, key, m.Due); err != nil {
			return m, err
		}
	}
	// The update has succeeded even if a receiver has already removed the message.
	if stored, err := q.Delayer.GetMessage(ctx, key); err == nil {
		return stored, nil
	}
	if m.State = delayq.StateReady; m.Due.After(now) {
		m.State = delayq.StateWaiting
	}
	return m, nil
}

func replaceMessage(ctx context.Context, q delayq.Delayer, m delayq.MessageInfo, now time.Time) error {
	replacement := delayq.Message{Key: m.Key, Body: m.Body, Header: m.Header, Type: m.Type, Cron: m.Cron, IfPresent: true}
	if m.Cron == "" {
		replacement.At = m.Due
	}
	if p := validateMessage(replacement, now); p != nil {
		return p
	}
	return q.Schedule(ctx, replacement)
}
