package subject

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"net/http"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/delayq/delayq"
)

// QueuePath is the path of a Server's queue.
const QueuePath = "/v1/queues/default"

// httpClient calls the HTTP API.
type httpClient struct {
	transport httpTransport
}

// SendRequest returns the body of a successful response.
func (c *httpClient) SendRequest(ctx context.Context, method, path string, body []byte) ([]byte, error) {
	status, content, err := c.transport.exchange(ctx, method, path, body)
	if err == nil && status/100 != 2 {
		err = fmt.Errorf("%s %s: status %d: %s", method, path, status, content)
	}
	return content, err
}

type httpMessage struct {
	Key   string    `json:"key,omitzero"`
	At    time.Time `json:"at,omitzero"`
	After string    `json:"after,omitzero"`
	Body  []byte    `json:"body_base64"`
	Lease string    `json:"lease,omitzero"`
}

func (c *httpClient) Schedule(ctx context.Context, msgs []delayq.Message) error {
	batch := make([]httpMessage, len(msgs))
	for i, m := range msgs {
		if batch[i] = (httpMessage{Key: m.Key, At: m.At, Body: m.Body}); m.After != 0 {
			batch[i].After = m.After.String()
		}
	}
	body, err := json.Marshal(batch)
	if err == nil {
		_, err = c.SendRequest(ctx, http.MethodPost, QueuePath+"/messages", body)
	}
	return err
}

// Consume runs fileConcurrency clients, each of which leases one message and then acknowledges it.
func (c *httpClient) Consume(ctx context.Context, handle func([]byte)) error {
	group, ctx := errgroup.WithContext(ctx)
	for range fileConcurrency {
		group.Go(func() (err error) {
			for err == nil {
				err = c.consumeMessage(ctx, handle)
			}
			return err
		})
	}
	return group.Wait()
}

func (c *httpClient) consumeMessage(ctx context.Context, handle func([]byte)) error {
	content, err := c.SendRequest(ctx, http.MethodPost, QueuePath+"/leases?wait=20s&body_encoding=base64", nil)
	if err != nil {
		return err
	}
	var page struct {
		Messages []httpMessage `json:"messages"`
	}
	if err := json.Unmarshal(content, &page); err != nil || len(page.Messages) == 0 {
		return err
	}
	handle(page.Messages[0].Body)
	_, err = c.SendRequest(ctx, http.MethodPost, QueuePath+"/leases/"+page.Messages[0].Lease+"/ack", nil)
	return err
}
