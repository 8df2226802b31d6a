package bridge

import (
	"encoding/hex"
	"math"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
)

func encodeJob(t testing.TB, p storedMessage) delayq.Job {
	m, err := p.encodeMessage()
	require.NoError(t, err)
	return delayq.Job{Body: m.Body, Header: m.Header}
}

func TestStoredMessageRoundTrip(t *testing.T) {
	p := storedMessage{"in", "out", "key\xff", newFullPublishing(int64(-5))}
	deep := amqp.Table{"empty": amqp.Table{}, "none": []any{}, "blank": []byte{}, "inf": math.Inf(1)}
	for range 31 {
		deep = amqp.Table{"t": deep}
	}
	p.Headers["deep"] = deep
	actual, err := decodeMessage(encodeJob(t, p))
	require.NoError(t, err)
	assert.Equal(t, p, actual)
}

// Messages wait for years, so these bytes must always be readable.
func TestStoredFormat(t *testing.T) {
	job := encodeJob(t, storedMessage{"in", "out", "k", amqp.Publishing{Body: []byte("hi"), DeliveryMode: 2, Headers: amqp.Table{"n": int16(7)}}})
	assert.Equal(t, "6869"+"a2"+"03a1416e82417307"+"0402", hex.EncodeToString(job.Body))
	assert.Equal(t, map[string]string{"bridge-format": "1", "from": "in", "to": "out", "routing-key": "k", "body-bytes": "2"}, job.Header)

	job.Header[formatHeader] = "2"
	_, err := decodeMessage(job)
	assert.ErrorContains(t, err, "newer bridge")
}

func FuzzDecodeMessage(f *testing.F) {
	job := encodeJob(f, storedMessage{Publishing: newFullPublishing("5")})
	f.Add(job.Body, job.Header[lengthHeader])
	f.Add(job.Body[:20], "-1")
	f.Fuzz(func(t *testing.T, body []byte, length string) {
		if p, err := decodeMessage(delayq.Job{Body: body, Header: map[string]string{formatHeader: formatVersion, lengthHeader: length}}); err == nil {
			assert.NoError(t, p.Headers.Validate())
		}
	})
}

func TestParseDelay(t *testing.T) {
	limit := delayq.MaxDelay.Milliseconds()
	for expected, headers := range map[int64][]any{
		100: {int8(100), uint8(100), int16(100), uint16(100), int32(100), uint32(100), int64(100), float32(100.9), 100.9, "100", "+100", "100.9", []byte("100"),
			" 100", "100\r\n", "\t1e2 ", "0100", []byte(" 100 "), amqp.Decimal{Value: 100}, amqp.Decimal{Scale: 2, Value: 10099}, amqp.Decimal{Scale: 7, Value: 1e9}},
		0:     {nil, int8(0), int32(-5), int64(math.MinInt64), 0.9, -1e300, "0", "-5", " -5", amqp.Decimal{Value: -5}, amqp.Decimal{Scale: 255, Value: math.MaxInt32}},
		limit: {limit},
	} {
		for _, header := range headers {
			actual, err := parseDelay(header)
			require.NoError(t, err, "%#v", header)
			assert.Equal(t, expected, actual, "%#v", header)
		}
	}
	for expected, headers := range map[string][]any{
		"not a number": {"", "5s", "NaN", "-inf", math.NaN(), true, time.Unix(5, 0), " ", "1 000", amqp.Table{}, []any{int8(5)}},
		"10 years":     {limit + 1, int64(math.MaxInt64), 1e300, "99999999999999999999999"},
	} {
		for _, header := range headers {
			_, err := parseDelay(header)
			assert.ErrorContains(t, err, expected, "%#v", header)
		}
	}
}

func TestArrivalTime(t *testing.T) {
	receivedAt := time.UnixMilli(60_000)
	for name, c := range map[string]struct {
		timestampSupport
		timestamp any
		expected  int64
	}{
		"rounded up":                   {timestampSupport{trusted: true}, int64(50_000), 50_001},
		"a broker that is behind":      {timestampSupport{true, 4 * time.Second}, int64(50_000), 54_001},
		"never after the receive time": {timestampSupport{true, time.Hour}, int64(50_000), 60_000},
		"in the future":                {timestampSupport{trusted: true}, int64(math.MaxInt64), 60_000},
		"not the broker's type":        {timestampSupport{trusted: true}, "50000", 60_000},
		"absent":                       {timestampSupport{trusted: true}, nil, 60_000},
		"not trusted":                  {timestampSupport{}, int64(50_000), 60_000},
	} {
		a := sourceDelivery{Delivery: amqp.Delivery{Headers: amqp.Table{timestampHeader: c.timestamp}}, receivedAt: receivedAt}
		assert.Equal(t, c.expected, c.getArrivalTime(&a).UnixMilli(), name)
	}
}
