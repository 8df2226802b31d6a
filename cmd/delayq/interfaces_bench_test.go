package main

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/httpapi"
)

// interfaceFixture is one SQLite queue, a server for it, and the input of an operation.
type interfaceFixture struct {
	*testing.B
	url, serverURL string
	queue          delayq.Delayer
	msgs           []delayq.Message
	keys           []string
	lines          []string // msgs as JSON
}

// interfaceOperation handles every message of a fixture, through each interface.
type interfaceOperation struct {
	name               string
	prepare            func(*interfaceFixture)
	library, cli, http func(*interfaceFixture)
	// expected is the queue's counts afterwards, for one message.
	expected delayq.Stats
}

var interfaceOperations = []interfaceOperation{
	{
		name: "schedule", prepare: func(*interfaceFixture) {}, expected: delayq.Stats{Ready: 1},
		library: (*interfaceFixture).scheduleMessages,
		cli:     func(f *interfaceFixture) { f.runCommand(strings.Join(f.lines, "\n"), "schedule") },
		http: func(f *interfaceFixture) {
			for lines := range slices.Chunk(f.lines, httpapi.DefaultMaxBatchSize) {
				f.sendRequest(http.MethodPost, "/messages", "["+strings.Join(lines, ",")+"]")
			}
		},
	},
	{
		name: "list", prepare: (*interfaceFixture).scheduleMessages, expected: delayq.Stats{Ready: 1},
		library: func(f *interfaceFixture) {
			for _, err := range f.queue.ListMessages(f.Context(), delayq.Filter{}) {
				require.NoError(f, err)
			}
		},
		cli: func(f *interfaceFixture) { f.runCommand("", "list", "--json") },
		http: func(f *interfaceFixture) {
			for page := f.sendRequest(http.MethodGet, "/messages?limit=1000", ""); page.NextCursor != ""; {
				page = f.sendRequest(http.MethodGet, "/messages?limit=1000&cursor="+page.NextCursor, "")
			}
		},
	},
	{
		name: "cancel", prepare: (*interfaceFixture).scheduleMessages,
		library: func(f *interfaceFixture) { require.NoError(f, f.queue.Cancel(f.Context(), f.keys...)) },
		cli:     func(f *interfaceFixture) { f.runCommand("", append([]string{"cancel"}, f.keys...)...) },
		http: func(f *interfaceFixture) {
			for _, key := range f.keys {
				f.sendRequest(http.MethodDelete, "/message?key="+key, "")
			}
		},
	},
	{
		name: "receive", prepare: (*interfaceFixture).scheduleMessages,
		library: func(f *interfaceFixture) {
			for range f.msgs {
				d, err := f.queue.Receive(f.Context())
				require.NoError(f, err)
				require.NoError(f, d.Ack(f.Context()))
			}
		},
		cli: func(f *interfaceFixture) { f.runCommand("", "receive", "--wait", "0") },
		http: func(f *interfaceFixture) {
			for range len(f.msgs) / 100 {
				for _, m := range f.sendRequest(http.MethodPost, "/leases?max=100", "").Messages {
					f.sendRequest(http.MethodPost, "/leases/"+m.Lease+"/ack", "")
				}
			}
		},
	},
	{
		name: "redrive", prepare: (*interfaceFixture).deadLetterMessages, expected: delayq.Stats{Ready: 1},
		library: func(f *interfaceFixture) {
			_, err := delayq.RedriveDeadLetters(f.Context(), f.queue, nil)
			require.NoError(f, err)
		},
		cli:  func(f *interfaceFixture) { f.runCommand("", "dead", "redrive", "--all") },
		http: func(f *interfaceFixture) { f.sendRequest(http.MethodPost, "/dead/redrive", `{"all":true}`) },
	},
}

// BenchmarkInterfaces runs each bulk operation on SQLite through the library, the command and HTTP, at two sizes.
// Run it with -benchtime 1x.
func BenchmarkInterfaces(b *testing.B) {
	for _, op := range interfaceOperations {
		for i, run := range []func(*interfaceFixture){op.library, op.cli, op.http} {
			for _, count := range []int{1700, 17_000} {
				b.Run(fmt.Sprintf("%s/%s/%d", op.name, []string{"library", "cli", "http"}[i], count), func(b *testing.B) {
					var allocatedBytes uint64
					for b.Loop() {
						b.StopTimer()
						f := newInterfaceFixture(b, count)
						op.prepare(f)
						var before, after runtime.MemStats
						runtime.ReadMemStats(&before)
						b.StartTimer()
						run(f)
						b.StopTimer()
						runtime.ReadMemStats(&after)
						allocatedBytes += after.TotalAlloc - before.TotalAlloc
						stats, err := f.queue.Stats(b.Context())
						require.NoError(b, err)
						require.Equal(b, []int{op.expected.Ready * count, 0}, []int{stats.Ready, stats.InFlight + stats.Dead})
						b.StartTimer()
					}
					b.ReportMetric(0, "ns/op")
					b.ReportMetric(float64(b.Elapsed()/time.Duration(b.N*count))/1e3, "µs/message")
					b.ReportMetric(float64(allocatedBytes)/float64(b.N*count), "B/message")
				})
			}
		}
	}
}

func newInterfaceFixture(b *testing.B, count int) *interfaceFixture {
	f := &interfaceFixture{B: b, url: formatSQLiteURL(filepath.Join(b.TempDir(), "queue.db"), "q")}
	var err error
	f.queue, err = delayq.Open(b.Context(), f.url)
	require.NoError(b, err)
	handler, err := httpapi.NewHandler(httpapi.Config{Queues: []httpapi.Queue{{Name: "q", Delayer: f.queue}}, Token: "token"})
	require.NoError(b, err)
	server := httptest.NewServer(handler)
	b.Cleanup(func() {
		require.NoError(b, handler.Close())
		server.Close()
		require.NoError(b, f.queue.Close())
	})
	f.serverURL = server.URL
	body := strings.Repeat("x", 128)
	for i := range count {
		key := fmt.Sprint("order-", i)
		f.keys, f.msgs = append(f.keys, key), append(f.msgs, delayq.Message{Key: key, Body: []byte(body)})
		f.lines = append(f.lines, fmt.Sprintf(`{"key":%q,"body":%q}`, key, body))
	}
	return f
}

func (f *interfaceFixture) scheduleMessages() {
	for batch := range slices.Chunk(f.msgs, httpapi.DefaultMaxBatchSize) {
		require.NoError(f, f.queue.Schedule(f.Context(), batch...))
	}
}

func (f *interfaceFixture) deadLetterMessages() {
	f.scheduleMessages()
	_, err := delayq.Worker{
		Concurrency: 64, Logger: slog.New(slog.DiscardHandler), Handler: func(context.Context, delayq.Job) error { return delayq.Permanent(nil) },
	}.RunDue(f.Context(), f.queue)
	require.NoError(f, err)
}

func (f *interfaceFixture) runCommand(stdin string, args ...string) {
	var stderr syncBuffer
	a := &app{stdin: strings.NewReader(stdin), stdout: io.Discard, stderr: &stderr, getenv: os.Getenv, clock: clock.New()}
	require.Equal(f, exitOK, a.execute(f.Context(), append(args, "--url", f.url)), stderr.String())
}

// responsePage is the fields of a response that the next request needs.
type responsePage struct {
	Messages []struct {
		Lease string `json:"lease"`
	} `json:"messages"`
	NextCursor string `json:"next_cursor"`
}

func (f *interfaceFixture) sendRequest(method, path, body string) (page responsePage) {
	request, err := http.NewRequestWithContext(f.Context(), method, f.serverURL+"/v1/queues/q"+path, strings.NewReader(body))
	require.NoError(f, err)
	request.Header.Set("Authorization", "Bearer token")
	response, err := http.DefaultClient.Do(request)
	require.NoError(f, err)
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	require.NoError(f, err)
	require.Less(f, response.StatusCode, 300, "%s", content)
	if bytes.HasPrefix(content, []byte(`{"messages"`)) {
		require.NoError(f, json.Unmarshal(content, &page))
	}
	return page
}
