package upgradetest

import (
	"bytes"
	"encoding/json/v2"
	"os/exec"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
)

// cli is the path of a delayq executable.
type cli string

// message is one line of the command line's JSON input or output.
type message struct {
	ID     delayq.ID         `json:"id,omitzero"`
	At     time.Time         `json:"at,omitzero"`
	Key    string            `json:"key,omitempty"`
	Header map[string]string `json:"header,omitempty"`
	Body   string            `json:"body"`
}

// dueNow makes a message due when it is scheduled.
var dueNow time.Time

func newMessage(body string, due time.Time) message {
	return message{At: due, Body: body, Header: map[string]string{"tenant": "Zürich", "body": body}}
}

// newKeyedMessage uses body as the key too.
func newKeyedMessage(body string, due time.Time) message {
	m := newMessage(body, due)
	m.Key = body
	return m
}

func (c cli) newCommand(t *testing.T, url string, args ...string) *exec.Cmd {
	command := exec.CommandContext(newContext(t, 3*operationTimeout), string(c), append([]string{"--url", url}, args...)...)
	command.Stderr = t.Output()
	return command
}

func (c cli) runCommand(t *testing.T, url string, args ...string) []byte {
	t.Helper()
	output, err := c.newCommand(t, url, args...).Output()
	require.NoError(t, err, "%s %v", c, args)
	return output
}

func (c cli) scheduleMessages(t *testing.T, url string, messages ...message) {
	t.Helper()
	var input bytes.Buffer
	for _, m := range messages {
		require.NoError(t, json.MarshalWrite(&input, m))
		input.WriteByte('\n')
	}
	command := c.newCommand(t, url, "schedule")
	command.Stdin = &input
	require.NoError(t, command.Run())
}

// receiveMessages runs the receive command with args, and returns what it printed.
func (c cli) receiveMessages(t *testing.T, url string, args ...string) (messages []message) {
	t.Helper()
	for line := range bytes.Lines(c.runCommand(t, url, append([]string{"receive", "--json"}, args...)...)) {
		var m message
		require.NoError(t, json.Unmarshal(line, &m))
		messages = append(messages, m)
	}
	return messages
}

func (c cli) waitForStats(t *testing.T, url string, expected delayq.Stats) {
	t.Helper()
	require.EventuallyWithT(t, func(collect *assert.CollectT) {
		output, err := c.newCommand(t, url, "stats", "--json").Output()
		require.NoError(collect, err)
		var actual delayq.Stats
		require.NoError(collect, json.Unmarshal(output, &actual))
		assert.Equal(collect, expected, actual)
	}, setupDelay, pollInterval)
}

// startBridge returns a function that stops the bridge with SIGTERM and waits for its exit.
func (c cli) startBridge(t *testing.T, url, sourceExchange string, flags ...string) (stopBridge func()) {
	t.Helper()
	command := c.newCommand(t, url, append([]string{"bridge", "--from", sourceExchange, "--to", ""}, flags...)...)
	require.NoError(t, command.Start())
	return sync.OnceFunc(func() {
		assert.NoError(t, command.Process.Signal(syscall.SIGTERM))
		assert.NoError(t, command.Wait())
	})
}
