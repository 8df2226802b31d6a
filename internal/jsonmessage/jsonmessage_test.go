package jsonmessage_test

import (
	"bytes"
	"encoding/base64"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	textunicode "golang.org/x/text/encoding/unicode"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/jsonmessage"
)

func readAll(r io.Reader) (lines []jsonmessage.Line, err error) {
	for line, err := range jsonmessage.Read(r) {
		if err != nil {
			return lines, err
		}
		lines = append(lines, line)
	}
	return lines, nil
}

func readOne(t *testing.T, text string) delayq.Message {
	t.Helper()
	lines, err := readAll(strings.NewReader(text))
	require.NoError(t, err, text)
	require.Len(t, lines, 1, text)
	return lines[0].Message
}

func TestFields(t *testing.T) {
	dueTime := time.Date(2030, 1, 31, 9, 0, 0, 0, time.UTC)
	for text, expected := range map[string]delayq.Message{
		`{}`:                                     {},
		`{"after":"1.5s","body":"a\nb"}`:         {After: 1500 * time.Millisecond, Body: []byte("a\nb")},
		`{ "After" : "7d" , "BODY" : "x" }`:      {After: 7 * 24 * time.Hour, Body: []byte("x")},
		`{"body":{"n": 12345678901234567890.0}}`: {Body: []byte(`{"n": 12345678901234567890.0}`)},
		`{"key":"k","if_absent":true}`:           {Key: "k", IfAbsent: true},
		`{"body":null}`:                          {Body: []byte("null")},
		`{"body_base64":"/wA="}`:                 {Body: []byte{0xff, 0}},
		`{"key":42,"header":{"n":1.50,"ok":true,"s":"x","none":null}}`: {
			Key: "42", Header: map[string]string{"n": "1.50", "ok": "true", "s": "x"},
		},
		`{"at":"2030-01-31T09:00:00Z","after":"","key":null}`: {At: dueTime},
		`{"due":"2030-01-31T09:00:00Z","attempt":3}`:          {At: dueTime},
		`{"due":"2030-01-31T09:00:00Z","after":"1h"}`:         {After: time.Hour},
	} {
		assert.Equal(t, expected, readOne(t, text), text)
	}
}

func TestInvalidLinesReportCause(t *testing.T) {
	for text, expected := range map[string]string{
		`hello`:                            `"hello" is not a JSON object`,
		`[{"body":"x"}]`:                   "jq -c '.[]'",
		`{`:                                "not closed",
		`{"body":"x"},`:                    "no comma after it",
		`{"body":"x"}{"body":"y"}`:         "one object per line",
		`{'body':'x'}`:                     "not JSON at column 2",
		`{"body":"\ud800"}`:                "not JSON at column",
		"{\"body\":\"caf\xe9\"}":           "not UTF-8",
		`{"delay":"5s"}`:                   `unknown field "delay"`,
		`{"body":"x","body":"y"}`:          `"body" is given twice`,
		`{"body":"x","body_base64":"eA"}`:  `"body" is given twice`,
		`{"body_base64":"?"}`:              "illegal base64",
		`{"after":90}`:                     "90 has no unit: write 90s for seconds or 90ms",
		`{"after":"90"}`:                   "90 has no unit",
		`{"after":"1 5s"}`:                 "not a duration",
		`{"after":"1M"}`:                   "not a duration",
		`{"after":"1,5s"}`:                 "not a duration",
		`{"after":"999999999d"}`:           "out of range",
		`{"at":"2030-01-31T09:00:00"}`:     "no time zone: write 2030-01-31T09:00:00Z",
		`{"at":"2030-01-31 09:00"}`:        "no time zone",
		`{"at":"2030-01-31"}`:              "no time zone",
		`{"at":1896080400}`:                "bare number",
		`{"at":"01/02/2030"}`:              "not a valid time",
		`{"at":"2030-02-30T09:00:00Z"}`:    "not a valid time",
		`{"at":"2030-01-31 09:00 CST"}`:    "abbreviations are not accepted",
		`{"at":"2030-01-31 09:00 EST"}`:    "abbreviations are not accepted",
		`{"at":"2030-01-31 09:00 Asia/X"}`: `"Asia/X" is not an IANA`,
		`{"if_absent":"yes"}`:              "must be true or false",
		`{"id":"order-42"}`:                `use "key"`,
		`{"key":["a"]}`:                    "must be a string or a number",
		`{"header":"a=b"}`:                 "must be an object",
		`{"header":{"a":{}}}`:              `"header": "a": must be a string`,

		`{"at":"2027-03-14 02:30 America/New_York"}`:    "does not exist in America/New_York",
		`{"at":"2011-12-30 12:00 Pacific/Apia"}`:        "does not exist",
		`{"at":"2027-11-07 01:30 America/New_York"}`:    "write 2027-11-07T01:30:00-04:00 or 2027-11-07T01:30:00-05:00",
		`{"at":"2027-04-04 01:45 Australia/Lord_Howe"}`: "occurs twice",
		`{"at":"2030-01-31T09:00:00Z","after":"0s"}`:    `both "at" and "after"`,
	} {
		lines, err := readAll(strings.NewReader("{}\n\n" + text + "\n{}\n"))
		require.ErrorContains(t, err, expected, text)
		require.ErrorContains(t, err, "line 3: ", text)
		assert.Len(t, lines, 1, text)
	}
}

func TestDelays(t *testing.T) {
	for text, expected := range map[string]time.Duration{
		"90s": 90 * time.Second, "1h30m": 90 * time.Minute, "1 h 30 m": 90 * time.Minute,
		"1.5d": 36 * time.Hour, "2w": 14 * 24 * time.Hour, "0": 0, "-5s": -5 * time.Second,
	} {
		actual, err := jsonmessage.ParseDelay(text)
		require.NoError(t, err)
		assert.Equal(t, expected, actual, text)
	}
}

func TestTimes(t *testing.T) {
	for _, text := range []string{
		"2030-01-31T09:00:00Z", "2030-01-31t09:00:00.000z", "2030-01-31T09:00Z", "2030-01-31 10:00:00+01:00",
		"2030-01-31T14:30:00+0530", "2030-01-31 04:00:00-05", "2030-01-31 10:00:00 +0100", "2030-01-31 09:00:00 UTC",
	} {
		actual, err := jsonmessage.ParseTime(text)
		require.NoError(t, err)
		assert.Equal(t, "2030-01-31T09:00:00Z", actual.UTC().Format(time.RFC3339Nano), text)
	}
}

func TestTimesWithZoneName(t *testing.T) {
	for text, expected := range map[string]string{
		"2027-03-01 09:00 Asia/Shanghai":        "2027-03-01T09:00:00+08:00",
		"2027-03-01T09:00:00.5  Asia/Kathmandu": "2027-03-01T09:00:00.5+05:45",
		"2027-07-01 Europe/Paris":               "2027-07-01T00:00:00+02:00",
		"2027-03-14 01:59:59 America/New_York":  "2027-03-14T01:59:59-05:00",
		"2027-03-14 03:00 America/New_York":     "2027-03-14T03:00:00-04:00",
		"2027-11-07 00:59:59 America/New_York":  "2027-11-07T00:59:59-04:00",
		"2027-11-07 02:00 America/New_York":     "2027-11-07T02:00:00-05:00",
	} {
		actual, err := jsonmessage.ParseTime(text)
		require.NoError(t, err)
		assert.Equal(t, expected, actual.Format(time.RFC3339Nano), text)
	}
}

func TestEncodingsAndLineEndings(t *testing.T) {
	const plain = "{\"body\":\"订单\"}\n\n{\"body\":\"é\"}\n"
	utf16, err := textunicode.UTF16(textunicode.LittleEndian, textunicode.UseBOM).NewEncoder().String(plain)
	require.NoError(t, err)
	expected := []jsonmessage.Line{
		{Number: 1, Message: delayq.Message{Body: []byte("订单")}},
		{Number: 3, Message: delayq.Message{Body: []byte("é")}},
	}
	for name, text := range map[string]string{
		"plain":         plain,
		"UTF-16":        utf16,
		"marks":         "\ufeff" + strings.Replace(plain, "\n\n", "\n\n\ufeff", 1),
		"CRLF":          strings.ReplaceAll(plain, "\n", " \t\r\n"),
		"no final line": strings.TrimSpace(plain),
	} {
		actual, err := readAll(strings.NewReader(text))
		require.NoError(t, err, name)
		assert.Equal(t, expected, actual, name)
	}
}

func TestReadErrorIsNotLineError(t *testing.T) {
	readErr := errors.New("disk failed")
	_, err := readAll(io.MultiReader(strings.NewReader("{}\n{\"bo"), iotest.ErrReader(readErr)))
	assert.Equal(t, readErr, err)
}

func TestLongLines(t *testing.T) {
	body := bytes.Repeat([]byte{0xff}, delayq.MaxBodyBytes)
	assert.Len(t, readOne(t, `{"body_base64":"`+base64.StdEncoding.EncodeToString(body)+`"}`).Body, len(body))

	_, err := readAll(strings.NewReader("{}\n" + strings.Repeat("x", 8*delayq.MaxBodyBytes)))
	assert.ErrorContains(t, err, "line 2: too long")
}

func TestJSONBodiesAreEmbedded(t *testing.T) {
	line, err := jsonmessage.Append(nil, jsonmessage.NewRecord(delayq.MessageInfo{Body: []byte(`{"b":"\u00e9<","a":1.0}`)}))
	require.NoError(t, err)
	assert.Contains(t, string(line), `"body":{"b":"\u00e9<","a":1.0}`)
}

func FuzzRoundTrip(f *testing.F) {
	for _, seed := range []string{
		"", "plain", "null", `"quoted"`, `{"a":1}`, `{"a": 1}`, `{"a":1,"a":2}`, "[1]\n", "[\"\u009b\"]", "\xff\x00",
		"\x1b]0;title\a", "\u009b2J\x7f", "\u202eevil\u2028", "\ufeff", "\r\n",
	} {
		f.Add(seed, seed, []byte(seed))
	}
	f.Fuzz(func(t *testing.T, key, header string, body []byte) {
		due := time.Date(2030, 1, 31, 9, 0, 0, 1, time.UTC)
		job := delayq.Job{ID: delayq.ID{1}, Key: key, Header: map[string]string{header: key}, Body: body, Due: due, Attempt: 2}
		line, err := jsonmessage.Append(nil, jsonmessage.NewRecord(delayq.MessageInfo{
			Job: job, State: delayq.StateDead, Reason: header, DeadLetteredAt: time.Unix(1, 0), Cursor: "cursor",
		}))
		require.NoError(t, err)

		actual := readOne(t, string(line))
		assert.Equal(t, key, actual.Key)
		assert.Equal(t, job.Header, actual.Header)
		assert.Equal(t, string(body), string(actual.Body))
		assert.Equal(t, due, actual.At)

		for _, output := range []string{strings.TrimSuffix(string(line), "\n"), jsonmessage.FormatPrintable(string(body))} {
			assert.True(t, utf8.ValidString(output))
			assert.False(t, strings.ContainsFunc(output, func(r rune) bool { return unicode.In(r, unicode.Cc, unicode.Bidi_Control) }), "%q", output)
		}
	})
}

func BenchmarkRead(b *testing.B) {
	line := `{"after":"1h30m","key":"order-123456","body":"` + strings.Repeat("x", 128) + "\"}\n"
	file := strings.NewReader(strings.Repeat(line, b.N))
	b.ReportAllocs()
	b.ResetTimer()
	for _, err := range jsonmessage.Read(file) {
		if err != nil {
			b.Fatal(err)
		}
	}
}
