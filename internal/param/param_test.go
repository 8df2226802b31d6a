package param_test

import (
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/param"
)

type parsedValues struct {
	name    string
	enabled bool
	timeout time.Duration
	size    int64
	delays  []time.Duration
}

func parseQuery(query string) (v parsedValues, err error) {
	u := &url.URL{Scheme: "amqp", User: url.UserPassword("user", "s3cret"), Host: "host", RawQuery: query}
	err = param.ParseQuery(u, map[string]param.Setter{
		"name":  param.NewSetter(&v.name, param.ParseText),
		"on":    param.NewSetter(&v.enabled, param.ParseBool),
		"wait":  param.NewSetter(&v.timeout, param.ParseDuration),
		"size":  param.NewSetter(&v.size, param.ParseBytes),
		"steps": param.NewListSetter(&v.delays, param.ParseDuration),
	})
	return v, err
}

func TestParseQueryAcceptsValidValues(t *testing.T) {
	for query, expected := range map[string]parsedValues{
		"":                     {},
		"&name=a%26b+c;d=e&&":  {name: "a&b c;d=e"},
		"on=true&wait=1h30m":   {enabled: true, timeout: 90 * time.Minute},
		"wait=7d":              {timeout: 7 * 24 * time.Hour},
		"wait=1.5s":            {timeout: 1500 * time.Millisecond},
		"size=4096":            {size: 4096},
		"size=64MiB":           {size: 64 << 20},
		"size=2GB":             {size: 2e9},
		"steps=30m,10s%2C50ms": {delays: []time.Duration{30 * time.Minute, 10 * time.Second, 50 * time.Millisecond}},
	} {
		actual, err := parseQuery(query)
		require.NoError(t, err, query)
		require.Equal(t, expected, actual, query)
	}
}

func TestErrorNamesParameterAndOmitsPassword(t *testing.T) {
	for query, expected := range map[string]string{
		"password=s3cret":  `unknown URL parameter "password"; known: name, on, size, steps, wait`,
		"name=a&name=b":    `"name": given twice`,
		"name":             `"name": has no value`,
		"name=%zz":         `"name": invalid URL escape`,
		"on=maybe":         `"on": "maybe" is not true or false`,
		"wait=15":          `"wait": "15" is not a positive duration`,
		"wait=0s":          `"wait"`,
		"wait=-1s":         `"wait"`,
		"wait=3654d":       `"wait"`,
		"wait=9999999999d": `"wait"`,
		"size=0":           `"size": "0" is not a positive size`,
		"size=-1":          `"size"`,
		"size=9EiB":        `"size"`,
		"steps=1s,,2s":     `"steps"`,
	} {
		_, err := parseQuery(query)
		require.ErrorIs(t, err, delayq.ErrInvalid, query)
		require.ErrorContains(t, err, expected)
		require.NotContains(t, err.Error(), "s3cret")
	}
}
