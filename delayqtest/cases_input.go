package delayqtest

import (
	"fmt"
	"maps"
	"math"
	"strings"
	"time"

	"github.com/delayq/delayq"
)

var inputCases = []testCase{
	{"payload/empty_arrives_as_nil", func(f *fixture) {
		q := f.openQueue()
		for _, m := range []delayq.Message{{}, {Body: []byte{}, Header: map[string]string{}}} {
			d := f.scheduleAndReceive(q, m)
			f.requireEqualJobs(delayq.Job{ID: d.ID, Due: d.Due, Attempt: 1}, d.Job)
			f.require.NotZero(d.ID)
		}
	}},
	{"payload/every_byte_is_preserved", func(f *fixture) {
		body := make([]byte, 256)
		for i := range body {
			body[i] = byte(i)
		}
		f.checkPayloadPreserved(delayq.Message{Body: body, Header: map[string]string{string(body): string(body), "": ""}})
	}},
	{"payload/any_header_name_is_the_user's", func(f *fixture) {
		header := map[string]string{"a": "lower", "A": "upper", "标题": "值", strings.Repeat("n", 300): "long"}
		for _, name := range []string{"x-delay", "x-death", "x-delivery-count", "x-opt-delivery-time", "CC", "BCC", "expiration", "x-delayq-due"} {
			header[name] = "600000"
		}
		f.checkPayloadPreserved(delayq.Message{Body: []byte("a"), Header: header})
	}},
	{"payload/received_headers_can_be_scheduled_again", func(f *fixture) {
		q := f.openQueue()
		m := delayq.Message{After: 3 * time.Second, Body: []byte("a"), Header: map[string]string{"x-delay": "-1"}}
		for range 2 {
			d := f.requireDueAt(q, "a", f.scheduleMessages(q, m).add(m.After))
			f.require.Equal(map[string]string{"x-delay": "-1"}, d.Header)
			m.Header = d.Header
			f.ackDelivery(d)
		}
	}},
	{"ownership/the_caller_may_reuse_a_message", func(f *fixture) {
		q := f.openQueue()
		msgs := []delayq.Message{newFullMessage()}
		f.scheduleMessages(q, msgs...)
		mutateMessage(msgs[0].Body, msgs[0].Header)
		msgs[0] = delayq.Message{}
		f.require.Equal(newFullMessage().Header, f.requireNextDelivery(q, "a").Header)
	}},
	{"ownership/the_receiver_may_change_a_job", func(f *fixture) {
		q := f.openQueue()
		f.scheduleMessages(q, newFullMessage())
		for _, step := range []struct {
			from delayq.Receiver
			verb delayq.Verb
		}{
			{q, delayq.VerbRelease}, {q, delayq.VerbRetry}, {q, delayq.VerbDeadLetter},
			{q.Dead(), delayq.VerbRelease}, {q.Dead(), delayq.VerbDeadLetter}, {q.Dead(), delayq.VerbRetry},
			{q, delayq.VerbAck},
		} {
			d := f.requireNextDelivery(step.from, "a")
			f.require.Equal(newFullMessage().Header, d.Header)
			f.require.Equal("k", d.Key)
			f.require.LessOrEqual(d.Attempt, 2)
			mutateMessage(d.Body, d.Header)
			d.Key, d.Attempt = "changed", 99
			f.require.NoError(d.Settle(f.ctx, delayq.Outcome{Verb: step.verb}))
		}
	}},
	{"ownership/a_job_outlives_its_Ack", func(f *fixture) {
		q := f.openQueue()
		f.scheduleMessages(q, newFullMessage(), newMessageNow("b"))
		a, b := f.requireNextDelivery(q, "a"), f.requireNextDelivery(q, "b")
		_ = append(a.Body, "overrun"...)
		f.ackDelivery(a)
		f.ackDelivery(f.scheduleAndReceive(q, newMessageNow("c")))
		f.require.Equal([]string{"k", "a", "b"}, []string{a.Key, string(a.Body), string(b.Body)})
		f.require.Equal(newFullMessage().Header, a.Header)
	}},
	{"limits/extreme_times", func(f *fixture) {
		q := f.openQueue()
		for _, t := range []time.Time{
			time.Unix(math.MaxInt64, 0), time.Unix(math.MaxInt64-1<<32, 0), time.Unix(1<<62, 0), time.Unix(0, math.MaxInt64),
			time.UnixMilli(math.MaxInt64), time.Now().Add(math.MaxInt64), time.Unix(math.MinInt64, 0), time.UnixMilli(math.MinInt64),
		} {
			f.requireInvalid(q.Schedule(f.ctx, newMessageAt("invalid", t)), "At")
		}
		f.requireInvalid(q.Schedule(f.ctx, newMessageAfter("invalid", math.MaxInt64)), "After")
		f.requireEmpty(q)
		// UnixNano overflows for this At, which is in the past and so is due now.
		f.ackDelivery(f.scheduleAndReceive(q, newMessageAt("year 1000", time.Date(1000, time.January, 1, 0, 0, 0, 0, time.UTC))))
		d := f.scheduleAndReceive(q, newMessageAfter("a", math.MinInt64))
		f.requireInvalid(d.Retry(f.ctx, math.MaxInt64), "10 years")
		f.ackDelivery(f.requireDueAt(q, "a", f.retryDelivery(d, math.MinInt64)))
	}},
	{"batch/empty", func(f *fixture) {
		q := f.openQueue()
		f.scheduleMessages(q)
		f.requireEmpty(q)
	}},
	{"batch/reads_the_clock_once", func(f *fixture) {
		q := f.openQueue()
		sent := f.scheduleMessages(q, newMessageAfter("0", time.Second), newMessageAfter("1", time.Second))
		f.requireDueAt(q, "1", newExactRange(f.requireDueAt(q, "0", sent.add(time.Second)).Due))
	}},
	{"batch/large", func(f *fixture) {
		q := f.openQueue()
		msgs := newNumberedMessages(1000, delayq.Message{})
		f.scheduleMessages(q, msgs...)
		ids := map[delayq.ID]bool{}
		for _, m := range msgs {
			d := f.requireNextDelivery(q, string(m.Body))
			ids[d.ID] = true
			f.ackDelivery(d)
		}
		f.require.Len(ids, len(msgs), "distinct IDs")
		f.requireEmpty(q)
	}},
	{"batch/is_checked_whole", func(f *fixture) {
		q := f.openQueue()
		f.scheduleMessages(q, newFullMessage())
		invalidMessage := delayq.Message{At: f.getNearFutureTime(), After: time.Second}
		f.requireInvalid(q.Schedule(f.ctx, newMessageNow("b"), withKey("k", newMessageNow("replacement")), invalidMessage), "index 2")
		f.requireInvalid(q.Cancel(f.ctx, "k", ""), "empty")
		f.requireOnlyDelivery(q, f.clock.Now(), "a")
	}},
	{"limits/at_each_limit", func(f *fixture) {
		f.checkPayloadPreserved(newLargestMessage())
	}},
	{"limits/thousands_of_tiny_headers", func(f *fixture) {
		header := map[string]string{}
		for i := range delayq.MaxHeaderBytes / 2 {
			header[string([]byte{byte(i >> 8), byte(i)})] = ""
		}
		q := f.openQueue()
		f.require.True(maps.Equal(header, f.scheduleAndReceive(q, delayq.Message{Header: header}).Header), "the headers changed")
	}},
	{"limits/past_each_limit", func(f *fixture) {
		q := f.openQueue()
		longKey := strings.Repeat("k", delayq.MaxKeyBytes+1)
		f.requireInvalid(q.Schedule(f.ctx, newMessageAfter("", delayq.MaxDelay+1)), "10 years")
		f.requireInvalid(q.Schedule(f.ctx, newMessageAfter("", 1<<63-1)), "10 years")
		f.requireInvalid(q.Schedule(f.ctx, newMessageAt("", f.clock.Now().AddDate(1000, 0, 0))), "10 years")
		f.requireInvalid(q.Schedule(f.ctx, delayq.Message{Body: make([]byte, delayq.MaxBodyBytes+1)}), "8 MiB")
		f.requireInvalid(q.Schedule(f.ctx, delayq.Message{Header: map[string]string{"n": strings.Repeat("v", delayq.MaxHeaderBytes)}}), "32 KiB")
		f.requireInvalid(q.Schedule(f.ctx, delayq.Message{Key: longKey}), "255")
		f.requireInvalid(q.Cancel(f.ctx, longKey), "255")

		d := f.scheduleAndReceive(q, newMessageNow("a"))
		f.requireInvalid(d.Retry(f.ctx, delayq.MaxDelay+1), "10 years")
		f.retryDelivery(d, delayq.MaxDelay)
		f.requireDrained(q)
	}},
	{"limits/queue_name", func(f *fixture) {
		longest := fmt.Sprintf("%s%0*d", f.queue, delayq.MaxNameBytes-len(f.queue), 0)
		_, err := f.tryOpenQueue(f.ctx, "queue", longest+"0")
		f.requireInvalid(err, "200")
		q := f.openQueue("queue", longest)
		f.deadLetterDelivery(f.requireDueAt(q, "a", f.scheduleMessages(q, withKey("k", newMessageAfter("a", setupDelay))).add(setupDelay)), "why")
		f.ackInOrder(q.Dead(), "a")
	}},
	{"config/bad_parameter_is_named", func(f *fixture) {
		for _, p := range [][2]string{{"qeueu", "a"}, {"ack_timeout", "soon"}, {"ack_timeout", "15"}, {"ack_timeout", "-1s"}} {
			_, err := f.tryOpenQueue(f.ctx, p[0], p[1])
			f.requireInvalid(err, p[0])
		}
	}},
	{"config/queues_are_isolated", func(f *fixture) {
		names := []string{"a", "b", "b.a", "a.dead", "*", "#", "a b", "订单"}
		queues := make([]delayq.Delayer, len(names))
		sent := make([]timeRange, len(names))
		for i, name := range names {
			queues[i] = f.openQueue("queue", f.queue+"."+name)
		}
		for i, q := range queues {
			sent[i] = f.scheduleMessages(q, newMessageAfter(names[i], setupDelay))
		}
		for i, q := range queues {
			f.deadLetterDelivery(f.requireDueAt(q, names[i], sent[i].add(setupDelay)), "why")
		}
		for i, q := range queues {
			f.requireEmpty(q)
			f.ackInOrder(q.Dead(), names[i])
			f.requireEmpty(q.Dead())
		}
	}},
}

func newLargestMessage() delayq.Message {
	return delayq.Message{
		Key:    strings.Repeat("k", delayq.MaxKeyBytes),
		Body:   make([]byte, delayq.MaxBodyBytes),
		Header: map[string]string{"n": strings.Repeat("v", delayq.MaxHeaderBytes-1)},
	}
}

// checkPayloadPreserved checks that m keeps its content through a retry and dead-lettering.
func (f *fixture) checkPayloadPreserved(m delayq.Message) {
	f.Helper()
	q := f.openQueue()
	body := string(m.Body)
	first := f.scheduleAndReceive(q, m)
	second := f.requireDueAt(q, body, f.retryDelivery(first, 3*time.Second))
	f.deadLetterDelivery(second, "why")
	for _, d := range []*delayq.Delivery{first, second, f.requireNextDelivery(q.Dead(), body)} {
		f.require.Equal(m.Key, d.Key)
		f.require.Equal(m.Header, d.Header)
	}
}

func (f *fixture) requireInvalid(err error, expectedText string) {
	f.Helper()
	f.require.ErrorIs(err, delayq.ErrInvalid)
	f.require.ErrorContains(err, expectedText)
}

func mutateMessage(body []byte, header map[string]string) {
	clear(body)
	clear(header)
	header["changed"] = "yes"
}
