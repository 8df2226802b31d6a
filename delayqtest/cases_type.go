package delayqtest

import (
	"strconv"
	"strings"
	"time"

	"github.com/delayq/delayq"
)

var typeCases = []testCase{
	{"type/survives_every_transition", func(f *fixture) {
		q := f.openQueue()
		m := delayq.Message{Key: "k", Type: "é" + strings.Repeat("t", delayq.MaxTypeBytes-2), Body: []byte("b"), At: f.getFarFutureTime()}
		f.scheduleMessages(q, m)
		f.require.Equal(m.Type, f.getMessage(q, "k").Type)
		f.require.Equal(m.Type, f.requireListing(q, delayq.Filter{}, "b")[0].Type)
		receive := func(r delayq.Receiver) *delayq.Delivery {
			d := f.requireNextDelivery(r, "b")
			f.require.Equal(m.Type, d.Type)
			f.require.Nil(d.Header)
			return d
		}
		f.rescheduleMessage(q, "k", time.Time{})
		f.retryDelivery(receive(q), 0)
		f.deadLetterDelivery(receive(q), "why")
		f.require.Equal(m.Type, f.requireListing(q, deadFilter, "b")[0].Type)
		f.retryDelivery(receive(q.Dead()), 0)
		f.ackDelivery(receive(q))
	}},
	{"type/is_separate_from_headers", func(f *fixture) {
		q := f.openQueue()
		header := map[string]string{"type": "a", "Type": "b", "cron": "@daily", "x-delayq-type": "c"}
		msgs := make([]delayq.Message, 70)
		for i := range msgs {
			if msgs[i] = newMessageNow(strconv.Itoa(i)); i%2 == 0 {
				msgs[i].Header = header
			}
			if i > 32 && i%3 > 0 {
				msgs[i].Type = "type" + strconv.Itoa(i)
			}
		}
		f.scheduleMessages(q, msgs...)
		for _, m := range msgs {
			d := f.requireNextDelivery(q, string(m.Body))
			f.require.Equal(m.Type, d.Type)
			f.require.Equal(m.Header, d.Header)
			f.ackDelivery(d)
		}
	}},
	{"type/invalid", func(f *fixture) {
		q := f.openQueue()
		for _, name := range []string{strings.Repeat("t", delayq.MaxTypeBytes+1), "a\nb", "\xff", "\u009b"} {
			f.require.ErrorIs(q.Schedule(f.ctx, delayq.Message{Type: name}), delayq.ErrInvalid, "Type %.20q", name)
		}
		f.requireEmpty(q)
	}},
}
