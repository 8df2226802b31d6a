package measure

import (
	"context"
	"encoding/json/v2"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/bench/internal/subject"
)

// deadLetterRatio is the number of waiting messages for each dead letter.
const deadLetterRatio = 100

const (
	queuesPath    = "/v1/queues"
	listPath      = subject.QueuePath + "/messages?limit=50&body_encoding=text&max_body_bytes=200"
	histogramPath = subject.QueuePath + "/histogram?window=1d"
	reasonsPath   = subject.QueuePath + "/dead/reasons"
)

// addDeadLetters dead-letters count new messages.
func (j Job) addDeadLetters(ctx context.Context, queueURL string, count int) (err error) {
	queue, err := delayq.Open(ctx, queueURL)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, queue.Close()) }()
	if err := queue.Schedule(ctx, newMessages(count, j.Body)...); err != nil {
		return err
	}
	return runConcurrently(ctx, count, func(ctx context.Context, index int) error {
		d, err := queue.Receive(ctx)
		if err != nil {
			return err
		}
		return d.DeadLetter(ctx, fmt.Sprint("status ", 500+index%5))
	})
}

// measurePages times the first request, which no cache serves, of each kind that the dashboard sends.
func (j Job) measurePages(ctx context.Context, server *subject.Server, values map[Metric]float64) (err error) {
	send := func(metric Metric, method, path, body string) (content []byte) {
		if start := time.Now(); err == nil {
			content, err = server.SendRequest(ctx, method, path, []byte(body))
			values[metric] = max(values[metric], toMillis(time.Since(start)))
			values[SlowestPage] = max(values[SlowestPage], values[metric])
		}
		return content
	}
	send(ListPage, http.MethodGet, queuesPath, "")
	for _, filter := range []string{"", "&include_unkeyed=true", "&state=ready", "&state=in_flight", "&recurring=true", "&due_from=" + time.Now().Add(12*time.Hour).UTC().Format(time.RFC3339)} {
		send(ListPage, http.MethodGet, listPath+filter, "")
	}
	for _, filter := range []string{"&type=none", "&key_prefix=none", "&key_prefix=key-99", "&key_prefix=key-99&type=none", "&state=dead&reason=none"} {
		send(SearchPage, http.MethodGet, listPath+filter, "")
	}
	send(SummaryPage, http.MethodGet, histogramPath, "")
	send(SummaryPage, http.MethodGet, reasonsPath, "")

	var page struct {
		Messages []struct {
			ID     string `json:"id"`
			Cursor string `json:"cursor"`
		} `json:"messages"`
	}
	if content := send(ListPage, http.MethodGet, listPath+"&state=dead", ""); err != nil || json.Unmarshal(content, &page) != nil || len(page.Messages) == 0 {
		return errors.Join(err, errors.New("no dead letter was listed"))
	}
	deadLetter, keyedPath := page.Messages[len(page.Messages)-1], subject.QueuePath+"/message?key="+formatKey(j.Count/2)
	send(MessagePage, http.MethodGet, subject.QueuePath+"/message?id="+deadLetter.ID+"&cursor="+deadLetter.Cursor, "")
	send(MessagePage, http.MethodPost, subject.QueuePath+"/dead/purge", `{"ids":["`+deadLetter.ID+`"]}`)
	send(MessagePage, http.MethodGet, keyedPath, "")
	send(MessagePage, http.MethodPatch, keyedPath, `{"after":"2h","body":"edited"}`)
	send(MessagePage, http.MethodDelete, keyedPath, "")
	return err
}
