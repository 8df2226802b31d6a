package management

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
)

func TestMalformedURLIsNotQuoted(t *testing.T) {
	for _, rawURL := range []string{"host:15672", "amqp://u:s3cret@host", "http://u:1/s3cret@host", "http://u:1?s3cret@host", "http://u:1#s3cret@host", "http://u:s3cret%@host"} {
		_, err := NewClient(rawURL, "/", nil)
		require.ErrorIs(t, err, delayq.ErrInvalid, rawURL)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}

func TestRequests(t *testing.T) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		switch user, password, _ := r.BasicAuth(); {
		case user != "default" || password != "s3cret":
			w.WriteHeader(http.StatusUnauthorized)
		case r.URL.EscapedPath() == "/prefix/api/queues/%2F":
			_, _ = io.WriteString(w, `[{"name":"sampled","messages_dlx":0},{"name":"new"}]`)
		case strings.HasPrefix(r.URL.Path, "/html"):
			_, _ = io.WriteString(w, "<html>")
		default:
			http.Redirect(w, r, "/prefix/api/queues/%2F", http.StatusFound)
		}
	}))
	defer server.Close()
	listQueues := func(rawURL string) (map[string]Queue, error) {
		client, err := NewClient(rawURL, "/", url.UserPassword("default", "s3cret"))
		require.NoError(t, err)
		return client.ListQueues(t.Context())
	}

	queues, err := listQueues(server.URL + "/prefix/api/")
	require.NoError(t, err)
	assert.Equal(t, map[string]Queue{"sampled": {Name: "sampled", DeadLettering: new(0)}, "new": {Name: "new"}}, queues)

	for rawURL, expected := range map[string]string{
		strings.Replace(server.URL, "//", "//other:s3cret@", 1): `user "other" may not read`,
		server.URL + "/moved": "status 302",
		server.URL + "/html":  "decode /api/queues",
	} {
		_, err := listQueues(rawURL)
		require.ErrorContains(t, err, expected)
		assert.NotContains(t, err.Error(), "s3cret")
	}
}
