package httpapi

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/jsonmessage"
)

// problemCode is the machine-readable kind of a problem, and its status.
type problemCode struct {
	name   string
	status int
}

var (
	codeInvalid          = problemCode{"invalid", http.StatusBadRequest}
	codeUnsupported      = problemCode{"unsupported", http.StatusBadRequest}
	codeUnauthorized     = problemCode{"unauthorized", http.StatusUnauthorized}
	codeForbidden        = problemCode{"forbidden", http.StatusForbidden}
	codeCrossOrigin      = problemCode{"cross_origin", http.StatusForbidden}
	codeNotFound         = problemCode{"not_found", http.StatusNotFound}
	codeNoSuchQueue      = problemCode{"no_such_queue", http.StatusNotFound}
	codeNoSuchRoute      = problemCode{"no_such_route", http.StatusNotFound}
	codeMethodNotAllowed = problemCode{"method_not_allowed", http.StatusMethodNotAllowed}
	codeConflict         = problemCode{"conflict", http.StatusConflict}
	codeLeaseLost        = problemCode{"lease_lost", http.StatusConflict}
	codeSuperseded       = problemCode{"superseded", http.StatusConflict}
	codeTooLarge         = problemCode{"too_large", http.StatusRequestEntityTooLarge}
	codeTooManyLeases    = problemCode{"too_many_leases", http.StatusTooManyRequests}
	codeRefused          = problemCode{"refused", http.StatusBadGateway}
	codeUnavailable      = problemCode{"unavailable", http.StatusServiceUnavailable}
	codeUnconfirmed      = problemCode{"unconfirmed", http.StatusGatewayTimeout}
	codeQueueFull        = problemCode{"queue_full", http.StatusInsufficientStorage}
)

// libraryCodes is in order of precedence. Any other error is codeUnavailable.
var libraryCodes = []struct {
	err  error
	code problemCode
}{
	{delayq.ErrUnconfirmed, codeUnconfirmed},
	{delayq.ErrRefused, codeRefused},
	{delayq.ErrInvalid, codeInvalid},
	{delayq.ErrNotFound, codeNotFound},
	{delayq.ErrFull, codeQueueFull},
	{delayq.ErrSuperseded, codeSuperseded},
	{delayq.ErrStale, codeLeaseLost},
	{delayq.ErrSettled, codeLeaseLost},
	{errors.ErrUnsupported, codeUnsupported},
}

var errShuttingDown = errors.New("the server is shutting down")

// problem is an error in the form of RFC 9457. Its type is the default, about:blank.
type problem struct {
	Title   string `json:"title"`
	Status  int    `json:"status"`
	Detail  string `json:"detail"`
	Code    string `json:"code"`
	Field   string `json:"field,omitzero"`
	Indexes []int  `json:"indexes,omitzero"`
	Count   *int   `json:"count,omitzero"`
}

func (p *problem) Error() string { return p.Detail }

func newProblem(code problemCode, format string, args ...any) *problem {
	return &problem{Title: http.StatusText(code.status), Status: code.status, Code: code.name, Detail: fmt.Sprintf(format, args...)}
}

// newFieldProblem reports an invalid JSON field or query parameter.
func newFieldProblem(field, format string, args ...any) *problem {
	return newProblem(codeInvalid, "%.40q: %s", field, fmt.Sprintf(format, args...)).withField(field)
}

func (p *problem) withField(field string) *problem {
	p.Field = fmt.Sprintf("%.40s", strings.ToValidUTF8(field, "\ufffd"))
	return p
}

// describeError returns the text of err without the library's prefixes.
func describeError(err error) string {
	text := strings.TrimPrefix(err.Error(), delayq.ErrInvalid.Error()+": ")
	return strings.ToValidUTF8(strings.ReplaceAll(text, "delayq: ", ""), "\ufffd")
}

func toProblem(err error) *problem {
	if p, ok := errors.AsType[*problem](err); ok {
		return p
	}
	code := codeUnavailable
	for _, candidate := range libraryCodes {
		if errors.Is(err, candidate.err) {
			code = candidate.code
			break
		}
	}
	p := newProblem(code, "%s", describeError(err))
	if code == codeUnavailable && errors.Is(err, context.DeadlineExceeded) {
		p.Detail = "the queue did not respond within the server's timeout: " + p.Detail
	}
	if unconfirmed, ok := errors.AsType[*delayq.UnconfirmedError](err); ok {
		p.Indexes = unconfirmed.Indexes
	} else if refused, ok := errors.AsType[*delayq.RefusedError](err); ok {
		p.Indexes = refused.Indexes
	}
	return p
}

func writeProblem(w http.ResponseWriter, err error) {
	p := toProblem(err)
	switch p.Status {
	case http.StatusUnauthorized:
		w.Header().Set("WWW-Authenticate", `Bearer realm="delayq"`)
	case http.StatusTooManyRequests, http.StatusServiceUnavailable:
		w.Header().Set("Retry-After", "1")
	}
	p.Detail = strings.ToValidUTF8(p.Detail, "\ufffd")
	content, _ := jsonmessage.Append(nil, p) // every string is valid UTF-8
	_ = writeResponse(w, p.Status, "application/problem+json", content)
}
