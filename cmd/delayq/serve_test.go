package main

import (
	"bytes"
	"log/slog"
	"net"
	"os"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq/httpapi"
)

// The tests in integration/apitest run the server as a process.

func TestServeRefusesInvalidOptionsAndCreatesNoFile(t *testing.T) {
	t.Chdir(t.TempDir())
	occupied, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	defer occupied.Close()
	for expected, args := range map[string][]string{
		"--url is empty":              {"--url", ""},
		"has no scheme":               {"--url", "user:s3cret@host"},
		"--url NAME=URL":              {"--url", "sqlite:a.db", "--url", "sqlite:b.db?queue=default"},
		"--listen is empty":           {"--listen", ""},
		"--listen: ":                  {"--listen", occupied.Addr().String()},
		"both --tls-cert":             {"--tls-cert", ""},
		"missing.pem":                 {"--tls-cert", "missing.pem", "--tls-key", "missing.pem"},
		"must be at least 1":          {"--max-leases", "0"},
		`".." cannot be a segment of`: {"--url", "memory://?queue=.."},
	} {
		assert.Contains(t, newCLIRunner(t, "").requireFailure(exitUsage, append([]string{"serve", "--listen", "127.0.0.1:0"}, args...)...), expected)
	}
	entries, err := os.ReadDir(".")
	require.NoError(t, err)
	assert.Empty(t, entries)
}

func TestQueueSources(t *testing.T) {
	a := &app{getenv: func(string) string { return "amqps://host/?queue=env" }}
	sources, err := a.parseQueueSources(nil)
	require.NoError(t, err)
	assert.Equal(t, []queueSource{{"env", "rabbit", "amqps://host/?queue=env"}}, sources)

	sources, err = a.parseQueueSources([]string{"sqlite:a=b.db", "amqp+plugin://host/?queue=a%2Fb", "old=memory://?queue=a%2Fb"})
	require.NoError(t, err)
	assert.Equal(t, []queueSource{
		{"default", "sqlite", "sqlite:a=b.db"}, {"a/b", "plugin", "amqp+plugin://host/?queue=a%2Fb"}, {"old", "memory", "memory://?queue=a%2Fb"},
	}, sources)
}

func TestBaseURLIsOneThatABrowserCanOpen(t *testing.T) {
	assert.Equal(t, "http://localhost:80/", formatBaseURL(&net.TCPAddr{IP: net.IPv6unspecified, Port: 80}, false))
	assert.Equal(t, "https://[::1]:443/", formatBaseURL(&net.TCPAddr{IP: net.IPv6loopback, Port: 443}, true))
}

func TestSecurityWarningsContainNoToken(t *testing.T) {
	var log bytes.Buffer
	logSecurityWarnings(slog.New(slog.NewTextHandler(&log, nil)), httpapi.Config{Token: "s3cret"}, true)
	assert.Regexp(t, "(?s)without TLS.*short enough to guess.*DELAYQ_TOKEN", log.String())
	assert.NotContains(t, log.String(), "s3cret")
}
