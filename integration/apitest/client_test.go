package apitest

import (
	"context"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
)

// client checks every exchange against the OpenAPI document. A with* method changes only a copy.
type client struct {
	t                         *testing.T
	http                      *http.Client
	baseURL, token, queuePath string
}

func (c client) withQueue(name string) client {
	c.queuePath = "/v1/queues/" + url.PathEscape(name) + "/"
	return c
}

func (c client) withToken(token string) client {
	c.token = token
	return c
}

// response has the fields of every JSON response that these tests read.
type response struct {
	status  int
	content string

	Message      message   `json:",embed"`
	Messages     []message `json:"messages"`
	NextCursor   string    `json:"next_cursor"`
	Count        int       `json:"count"`
	SkippedCount int       `json:"skipped_count"`
	Code         string    `json:"code"`
	Field        string    `json:"field"`
	Detail       string    `json:"detail"`
}

type message struct {
	ID            string            `json:"id"`
	Key           string            `json:"key"`
	KeyBase64     []byte            `json:"key_base64"`
	Type          string            `json:"type"`
	Cron          string            `json:"cron"`
	Due           time.Time         `json:"due"`
	Attempt       int               `json:"attempt"`
	State         delayq.State      `json:"state"`
	Reason        string            `json:"reason"`
	Header        map[string]string `json:"header"`
	Body          jsontext.Value    `json:"body"`
	BodyBase64    []byte            `json:"body_base64"`
	BodySize      int               `json:"body_size"`
	BodyTruncated bool              `json:"body_truncated"`
	Cursor        string            `json:"cursor"`
	Lease         string            `json:"lease"`
}

// decodeBody returns the bytes that the message's body field stands for.
func (m message) decodeBody() string {
	if text, err := jsontext.AppendUnquote(nil, m.Body); m.Body.Kind() == '"' && err == nil {
		return string(text)
	}
	return string(m.Body) + string(m.BodyBase64)
}

// newRequest takes a request line such as "GET /readyz", or "GET stats" for a path under the queue.
func (c client) newRequest(ctx context.Context, baseURL, requestLine, body string) *http.Request {
	method, target, _ := strings.Cut(requestLine, " ")
	if !strings.HasPrefix(target, "/") {
		target = c.queuePath + target
	}
	request, err := http.NewRequestWithContext(ctx, method, baseURL+target, strings.NewReader(body))
	require.NoError(c.t, err)
	if c.token != "" {
		request.Header.Set("Authorization", "Bearer "+c.token)
	}
	if body != "" {
		request.Header.Set("Content-Type", "application/json")
	}
	return request
}

func (c client) sendRequest(requestLine, body string) response {
	c.t.Helper()
	received, err := c.http.Do(c.newRequest(c.t.Context(), c.baseURL, requestLine, body))
	require.NoError(c.t, err)
	defer received.Body.Close()
	content, err := io.ReadAll(received.Body)
	require.NoError(c.t, err)
	require.NoError(c.t, validateExchange(c.newRequest(c.t.Context(), "", requestLine, body), received, content), "%s: %.500s", requestLine, content)

	r := response{status: received.StatusCode, content: string(content)}
	if strings.HasSuffix(received.Header.Get("Content-Type"), "json") {
		require.NoError(c.t, json.Unmarshal(content, &r))
	}
	return r
}

func (c client) requireStatus(status int, requestLine, body string) response {
	c.t.Helper()
	r := c.sendRequest(requestLine, body)
	require.Equal(c.t, status, r.status, "%s %.100s: %.500s", requestLine, body, r.content)
	return r
}

func (c client) requireOK(requestLine, body string) response {
	c.t.Helper()
	return c.requireStatus(http.StatusOK, requestLine, body)
}

func (c client) scheduleMessages(text string) {
	c.t.Helper()
	c.requireStatus(http.StatusCreated, "POST messages", text)
}

func (c client) requireLease() message {
	c.t.Helper()
	messages := c.requireOK("POST leases?wait="+receiveTimeout.String(), "").Messages
	require.Len(c.t, messages, 1)
	return messages[0]
}

func formatJSON(t *testing.T, value any) string {
	t.Helper()
	text, err := json.Marshal(value)
	require.NoError(t, err)
	return string(text)
}

func decodeContent[T any](t *testing.T, r response) (value T) {
	t.Helper()
	require.NoError(t, json.Unmarshal([]byte(r.content), &value))
	return value
}
