package topology_test

import (
	"encoding/json"
	"net/url"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
	_ "github.com/delayq/delayq/plugin"
	_ "github.com/delayq/delayq/rabbit"
)

func TestParseQueueSpecReadsEveryParameter(t *testing.T) {
	s, err := topology.ParseQueueSpec("amqps://u:p@a/v%2F1?queue=a+b&addr=b:1,[::1]&ack_timeout=1d&max_bytes=1MiB&fixed=30m,10s&declare=false&native_delay=false&heartbeat=5")
	require.NoError(t, err)
	assert.Equal(t, topology.Config{
		Queue: "a b", Addrs: []string{"b:1", "[::1]"}, AckTimeout: 24 * time.Hour, MaxBytes: 1 << 20,
		Fixed: []time.Duration{30 * time.Minute, 10 * time.Second}, DisableNativeDelay: true, Provisioned: true,
	}, s.Config)
	assert.Equal(t, "v/1", s.Vhost)
	require.Len(t, s.Targets, 3)
	for i, host := range []string{"a:5671", "b:1", "[::1]:5671"} {
		assert.Equal(t, "amqps://u:p@"+host+"/v%2F1?heartbeat=5", s.Targets[i].URL)
		assert.Equal(t, host, s.Targets[i].Addr())
	}
}

func TestParseQueueSpecNamesAnInvalidParameter(t *testing.T) {
	for query, expected := range map[string]string{
		"qeue=x":                            "qeue",
		"fixed=30":                          "fixed",
		"ack_timeout=-1s":                   "ack_timeout",
		"heartbeat=10s":                     "heartbeat",
		"addr=b:port":                       "addr",
		"addr=b/c":                          "addr",
		"declare=perhaps":                   "declare",
		"native_delay=perhaps":              "native_delay",
		"auth_mechanism=magic":              "auth_mechanism",
		"cacertfile=ca.pem":                 "amqps",
		"queue=a%0Ab":                       "control",
		"queue=" + strings.Repeat("x", 201): "200 bytes",
	} {
		_, err := topology.ParseQueueSpec("amqp://u:secret@host/?" + query)
		require.ErrorIs(t, err, delayq.ErrInvalid, query)
		require.ErrorContains(t, err, expected)
		assert.NotContains(t, err.Error(), "secret")
	}
}

func FuzzParseQueueSpec(f *testing.F) {
	f.Add("host:5672/vhost?queue=a&addr=b,c:1&fixed=1s,7d&heartbeat=3", "pw")
	f.Add("/?queue="+strings.Repeat("x", 200)+"&fixed=3649d", "p/w?")
	f.Fuzz(func(t *testing.T, rest, password string) {
		const secret = "Zq8Secret"
		if strings.Contains(rest, secret) {
			return
		}
		for _, scheme := range []string{"amqp", "amqps+plugin"} {
			s, err := topology.ParseQueueSpec(scheme + "://user:" + secret + password + secret + "@" + rest)
			if err != nil {
				require.NotContains(t, err.Error(), secret)
				continue
			}
			s.Core.Add(s.Lazy)
			for _, q := range s.Core.Queues {
				require.LessOrEqual(t, len(q.Name), 255)
			}
			for _, target := range s.Targets {
				require.NotContains(t, target.Addr(), secret)
				_, err := url.Parse(target.URL)
				require.NoError(t, err)
			}
		}
	})
}

// A broker refuses a declare whose arguments differ from what it has, so the
// objects of a topology version never change.
func TestTopologiesMatchTheirRecords(t *testing.T) {
	actual := map[string][]string{}
	for _, scheme := range []string{"amqp", "amqp+plugin"} {
		current, err := topology.ParseQueueSpec(scheme + "://host/?queue=q&fixed=30m")
		require.NoError(t, err)
		for path, s := range map[string]*topology.QueueSpec{"testdata/topology1.jsonl": current.Legacy, "testdata/topology2.jsonl": current} {
			for _, part := range []transport.Topology{s.Core, s.Lazy, s.Streams} {
				actual[path] = appendJSON(t, appendJSON(t, appendJSON(t, actual[path], part.Exchanges), part.Queues), part.Bindings)
			}
		}
	}
	for path, lines := range actual {
		expected, err := os.ReadFile(path)
		require.NoError(t, err)
		assert.ElementsMatch(t, strings.Fields(string(expected)), lines, path)
	}
}

func appendJSON[T any](t *testing.T, lines []string, objects []T) []string {
	for _, o := range objects {
		line, err := json.Marshal(o)
		require.NoError(t, err)
		lines = append(lines, string(line))
	}
	return lines
}
