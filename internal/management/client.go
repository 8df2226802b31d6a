// Package management reads from RabbitMQ's management HTTP API what AMQP cannot
// report. It sends only GET requests.
package management

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/topology"
)

// Client queries one vhost. Its errors never contain the password.
type Client struct {
	baseURL string // without credentials or a trailing slash
	user    *url.Userinfo
	vhost   string
	http    http.Client
}

// NewClient parses rawURL, and does not connect. It uses defaultUser if rawURL has no credentials.
func NewClient(rawURL, vhost string, defaultUser *url.Userinfo) (*Client, error) {
	u, err := url.Parse(rawURL)
	// An unescaped reserved character moves part of the password into other URL components, so the error
	// quotes none.
	if err != nil || u.Scheme != "http" && u.Scheme != "https" || u.Hostname() == "" ||
		strings.ContainsAny(rawURL, "?#") || strings.Contains(u.Path, "@") {
		return nil, fmt.Errorf("%w: the management URL must have the form http[s]://[USER:PASSWORD@]HOST:PORT[/PREFIX], "+
			"with USER and PASSWORD percent-encoded", delayq.ErrInvalid)
	}
	c := &Client{user: defaultUser, vhost: vhost}
	if u.User != nil {
		c.user, u.User = u.User, nil
	}
	c.baseURL = strings.TrimSuffix(strings.TrimRight(u.String(), "/"), "/api")
	// A redirect could send the credentials to another port or over plain HTTP.
	c.http.CheckRedirect = func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	return c, nil
}

// getJSON decodes the response to /api/PATH.
func getJSON[T any](ctx context.Context, c *Client, path string) (result T, err error) {
	defer func() {
		if err != nil {
			err = fmt.Errorf("management API at %s: %w", c.baseURL, err)
		}
	}()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, c.baseURL+"/api/"+path, nil)
	if err != nil {
		return result, err
	}
	request.Close = true // so that a Client needs no Close
	password, _ := c.user.Password()
	request.SetBasicAuth(c.user.Username(), password)
	response, err := c.http.Do(request)
	if err != nil {
		return result, errors.Unwrap(err) // a *url.Error, which repeats the URL
	}
	defer func() { _ = response.Body.Close() }()
	resource, _, _ := strings.Cut(path, "?")
	switch response.StatusCode {
	case http.StatusOK:
		if err := json.UnmarshalRead(response.Body, &result); err != nil {
			return result, fmt.Errorf("decode /api/%s: %w", resource, err)
		}
		return result, nil
	case http.StatusUnauthorized, http.StatusForbidden:
		return result, &topology.RemediationError{
			Cause: fmt.Errorf("user %q may not read /api/%s", c.user.Username(), resource),
			Fix: fmt.Sprintf("check the password, and give the user the monitoring tag (rabbitmqctl set_user_tags) "+
				"and access to vhost %q, or put another user in the management URL", c.vhost),
		}
	}
	return result, &topology.RemediationError{
		Cause: fmt.Errorf("GET /api/%s returned status %d", resource, response.StatusCode),
		Fix:   fmt.Sprintf("check that the URL is the management listener of the broker that has vhost %q", c.vhost),
	}
}
