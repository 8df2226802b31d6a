package delayqtest

import (
	"context"
	"time"

	"github.com/delayq/delayq"
)

var deadFilter = delayq.Filter{State: delayq.StateDead}

// newKeyedMessage returns a message whose body is its key. The zero due time means now.
func newKeyedMessage(key string, due time.Time) delayq.Message {
	return withKey(key, newMessageAt(key, due))
}

// keyByBody sets each message's Key to its Body, and returns msgs.
func keyByBody(msgs []delayq.Message) []delayq.Message {
	for i := range msgs {
		msgs[i].Key = string(msgs[i].Body)
	}
	return msgs
}

func withIfAbsent(m delayq.Message) delayq.Message {
	m.IfAbsent = true
	return m
}

// getFarFutureTime returns a time that no real-time case reaches.
func (f *fixture) getFarFutureTime() time.Time { return f.clock.Now().Add(time.Hour).Round(0) }

func (f *fixture) getMessage(q delayq.Delayer, key string) delayq.MessageInfo {
	f.Helper()
	info, err := q.GetMessage(f.ctx, key)
	f.require.NoError(err, "GetMessage(%q)", key)
	return info
}

// requireLiveMessage checks that GetMessage returns this job in this state.
func (f *fixture) requireLiveMessage(q delayq.Delayer, expected delayq.Job, state delayq.State) {
	f.Helper()
	actual := f.getMessage(q, expected.Key)
	f.requireEqualJobs(expected, actual.Job)
	f.require.Equal(delayq.MessageInfo{Job: actual.Job, State: state}, actual)
}

// requireNotFound checks that GetMessage and RescheduleMessage both return ErrNotFound.
func (f *fixture) requireNotFound(q delayq.Delayer, key string) {
	f.Helper()
	_, err := q.GetMessage(f.ctx, key)
	f.require.ErrorIs(err, delayq.ErrNotFound, "GetMessage(%q)", key)
	f.require.ErrorIs(q.RescheduleMessage(f.ctx, key, time.Time{}), delayq.ErrNotFound, "RescheduleMessage(%q)", key)
}

func (f *fixture) rescheduleMessage(q delayq.Delayer, key string, at time.Time) timeRange {
	f.Helper()
	return f.timeCall("RescheduleMessage", func() error { return q.RescheduleMessage(f.ctx, key, at) })
}

// listPage returns the first limit messages of a listing, or all if limit is 0.
func (f *fixture) listPage(q delayq.Delayer, filter delayq.Filter, limit int) (page []delayq.MessageInfo) {
	f.Helper()
	for info, err := range q.ListMessages(f.ctx, filter) {
		f.require.NoError(err, "ListMessages(%+v)", filter)
		if page = append(page, info); len(page) == limit {
			break
		}
	}
	return page
}

// requireListing checks that a listing has exactly these bodies in this order, and returns it.
func (f *fixture) requireListing(q delayq.Delayer, filter delayq.Filter, expectedBodies ...string) []delayq.MessageInfo {
	f.Helper()
	listing := f.listPage(q, filter, 0)
	f.require.Equal(append([]string{}, expectedBodies...), getListedBodies(listing), "ListMessages(%+v)", filter)
	return listing
}

func getListedBodies(listing []delayq.MessageInfo) []string {
	bodies := make([]string, len(listing))
	for i, info := range listing {
		bodies[i] = string(info.Body)
	}
	return bodies
}

func getBodies(msgs []delayq.Message) []string {
	bodies := make([]string, len(msgs))
	for i, m := range msgs {
		bodies[i] = string(m.Body)
	}
	return bodies
}

// getListError returns the error of a listing, and checks that nothing is yielded after it.
func (f *fixture) getListError(ctx context.Context, q delayq.Delayer, filter delayq.Filter) (listErr error) {
	f.Helper()
	for _, err := range q.ListMessages(ctx, filter) {
		f.require.NoError(listErr, "ListMessages continued after an error")
		listErr = err
	}
	return listErr
}
