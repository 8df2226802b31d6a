package delayq

import (
	"context"
	"errors"
	"log/slog"
	"net/url"
	"testing"
	"time"

	"github.com/benbjohnson/clock"
	"github.com/stretchr/testify/require"
)

// replaceRegistry replaces the registry for one test.
func replaceRegistry(t *testing.T) {
	saved := registry.openers
	registry.openers = map[string]Opener{}
	t.Cleanup(func() { registry.openers = saved })
}

func TestOpenCallsTheLastOpenerOfTheScheme(t *testing.T) {
	replaceRegistry(t)
	mock, opened := clock.NewMock(), errors.New("opened")
	Register("own", func(context.Context, *url.URL, ...Option) (Delayer, error) { return nil, errors.New("replaced") })
	Register("own", func(_ context.Context, u *url.URL, opts ...Option) (Delayer, error) {
		require.Equal(t, "own://host?a=1", u.String())
		require.Same(t, mock, NewOptions(opts...).Clock)
		return nil, opened
	})
	_, err := Open(t.Context(), "OWN://host?a=1", WithClock(mock))
	require.ErrorIs(t, err, opened)

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = Open(ctx, "own://")
	require.ErrorIs(t, err, context.Canceled)
}

func TestOpenErrorNamesTheCauseAndOmitsThePassword(t *testing.T) {
	replaceRegistry(t)
	for rawURL, expected := range map[string]string{
		"memory://":                     `import _ "github.com/delayq/delayq/memory"`,
		"amqps://u:s3cret@host":         `import _ "github.com/delayq/delayq/rabbit"`,
		"amqp+plugin://u:s3cret@host":   `import _ "github.com/delayq/delayq/plugin"`,
		"redis://u:s3cret@host":         `unknown URL scheme "redis"`,
		"":                              "no scheme",
		"memory":                        "no scheme",
		"u:s3cret@host":                 "no scheme",
		"amqp://u:s3cret@host:port":     "malformed",
		"amqp://u:s3cret%zz@host":       "malformed",
		"amqp://u:s3cret/more@host":     "malformed",
		"amqp://u:12/s3cret@host":       "%40",
		"amqp://u:12?s3cret@host":       "%40",
		"amqp://u:12#s3cret@host":       "%23",
		"amqp://u:s3cret@host/?queue=#": "%23",
	} {
		_, err := Open(t.Context(), rawURL)
		require.ErrorIs(t, err, ErrInvalid, rawURL)
		require.ErrorContains(t, err, expected, rawURL)
		require.NotContains(t, err.Error(), "s3cret")
	}
}

func TestParseURLAcceptsEncodedCharacters(t *testing.T) {
	u, err := ParseURL("amqp://u:p%40%2F%23@host/v%40host?queue=a%40%23")
	require.NoError(t, err)
	password, _ := u.User.Password()
	require.Equal(t, []string{"p@/#", "/v@host", "a@#"}, []string{password, u.Path, u.Query().Get("queue")})
}

func TestOptionsDefaultToRealTimeAndTheDefaultLogger(t *testing.T) {
	o := NewOptions(WithClock(nil), WithLogger(nil))
	require.WithinDuration(t, time.Now(), o.Clock.Now(), time.Hour)
	require.Same(t, slog.Default(), o.Logger)

	logger := slog.New(slog.DiscardHandler)
	require.Same(t, logger, NewOptions(WithLogger(logger)).Logger)
}

// FuzzParseURL puts any text around a password. However that breaks the URL,
// the password must not reach an error, or a part that errors may quote.
func FuzzParseURL(f *testing.F) {
	for _, text := range []string{"", "@", "/", "?", "#", "1/", "1?a=", "%", "%40", " ", "]", "://", "\x00", "1/ ", "@h/\u00e9"} {
		f.Add(text, "")
		f.Add("", text)
	}
	f.Fuzz(func(t *testing.T, before, after string) {
		const secret = "s3cret"
		if u, err := ParseURL(before + after); err == nil {
			require.NotEmpty(t, u.Scheme)
			require.Empty(t, u.Opaque)
		}
		u, err := ParseURL("amqp://user:" + before + secret + after + "@host/vhost?queue=q")
		if err != nil {
			require.ErrorIs(t, err, ErrInvalid)
			require.NotContains(t, err.Error(), secret)
			return
		}
		require.Equal(t, "amqp://user:xxxxx@host/vhost?queue=q", u.Redacted())
	})
}
