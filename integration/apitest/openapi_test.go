package apitest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"sync"
	"testing"

	"github.com/getkin/kin-openapi/openapi3"
	"github.com/getkin/kin-openapi/openapi3filter"
	"github.com/getkin/kin-openapi/routers"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

type specification struct {
	text     []byte
	document *openapi3.T
	// paths finds the document's path that matches a request.
	paths *http.ServeMux
}

var loadSpecification = sync.OnceValue(func() specification {
	text, readErr := os.ReadFile("../../httpapi/openapi.json")
	document, parseErr := openapi3.NewLoader().LoadFromData(text)
	if err := errors.Join(readErr, parseErr); err != nil {
		panic(err)
	}
	paths := http.NewServeMux()
	for path := range document.Paths.Map() {
		paths.HandleFunc(path, func(http.ResponseWriter, *http.Request) {})
	}
	return specification{text, document, paths}
})

// validateExchange returns how the response violates the document, and also the request if it succeeded.
func validateExchange(request *http.Request, response *http.Response, content []byte) error {
	s := loadSpecification()
	s.paths.ServeHTTP(httptest.NewRecorder(), request) // sets the request's Pattern and path values
	item := s.document.Paths.Value(request.Pattern)
	if item == nil || item.GetOperation(request.Method) == nil {
		return fmt.Errorf("the document has no operation for %s %s", request.Method, request.URL)
	}
	options := &openapi3filter.Options{AuthenticationFunc: openapi3filter.NoopAuthenticationFunc, IncludeResponseStatus: true, SkipSettingDefaults: true}
	input := &openapi3filter.RequestValidationInput{
		Request: request, Options: options, PathParams: map[string]string{"queue": request.PathValue("queue"), "lease": request.PathValue("lease")},
		Route: &routers.Route{Spec: s.document, Path: request.Pattern, PathItem: item, Method: request.Method, Operation: item.GetOperation(request.Method)},
	}
	err := openapi3filter.ValidateResponse(request.Context(), &openapi3filter.ResponseValidationInput{
		RequestValidationInput: input, Status: response.StatusCode, Header: response.Header, Body: io.NopCloser(bytes.NewReader(content)), Options: options,
	})
	if err == nil && response.StatusCode < http.StatusBadRequest {
		err = openapi3filter.ValidateRequest(request.Context(), input)
	}
	return err
}

func TestDocumentIsValidAndIsServed(t *testing.T) {
	t.Parallel()
	require.NoError(t, loadSpecification().document.Validate(t.Context()))
	assert.Equal(t, string(loadSpecification().text), newFixture(t, backends[0]).requireOK("GET /openapi.json", "").content)
}

func TestValidatorDetectsViolations(t *testing.T) {
	t.Parallel()
	const valid = `{"id":"1","due":"2030-01-31T09:00:00Z","attempt":1,"state":"ready","body_size":0}`
	validate := func(content string) error {
		response := &http.Response{StatusCode: http.StatusOK, Header: http.Header{"Content-Type": {"application/json"}}}
		return validateExchange(httptest.NewRequest(http.MethodGet, "/v1/queues/a%2Fb/message?key=k", nil), response, []byte(content))
	}
	require.NoError(t, validate(valid))
	for old, replacement := range map[string]string{`"ready"`: `"done"`, `"id"`: `"extra"`, `"attempt":1,`: ``, `09:00:00Z`: `09:00`} {
		assert.Error(t, validate(strings.Replace(valid, old, replacement, 1)), old)
	}
}

// TestEveryRouteChecksToken takes the routes from the document, which a test of httpapi compares with the handler's.
func TestEveryRouteChecksToken(t *testing.T) {
	queries := map[string]string{"/message": "?key=live", "/cron": "?expression=@daily"}
	bodies := map[string]string{
		"createSession": `{"token":"` + readToken + `"}`, "scheduleMessages": `{}`, "updateMessage": `{"after":"0s"}`,
		"redriveDeadLetters": `{"all":true}`, "purgeDeadLetters": `{"all":true}`,
	}
	runOnBackends(t, func(t *testing.T, f *fixture) {
		f.addDeadLetter(`{}`, "")
		f.scheduleMessages(`[{"key":"leased"},{"key":"live","after":"1h"}]`)
		lease := f.requireLease().Lease
		before := f.requireOK("GET messages", "").content + f.requireOK("GET messages?state=dead", "").content
		placeholders := strings.NewReplacer("/v1/queues/{queue}/", "", "{lease}", lease)

		operationCount := 0
		for path, item := range loadSpecification().document.Paths.Map() {
			for method, op := range item.Operations() {
				operationCount++
				requestLine := method + " " + placeholders.Replace(path) + queries[path[strings.LastIndex(path, "/"):]]
				isPublic := path == "/readyz" || op.OperationID == "createSession"
				for token, isPermitted := range map[string]bool{"": isPublic, "wrong": isPublic, readToken: method == http.MethodGet || path == "/v1/session"} {
					switch r := f.withToken(token).sendRequest(requestLine, bodies[op.OperationID]); {
					case isPermitted:
						assert.Less(t, r.status, http.StatusMultipleChoices, "%s with token %q: %s", requestLine, token, r.content)
					case token == readToken:
						assert.Equal(t, http.StatusForbidden, r.status, requestLine)
					default:
						assert.Equal(t, http.StatusUnauthorized, r.status, "%s with token %q", requestLine, token)
					}
				}
			}
		}
		assert.GreaterOrEqual(t, operationCount, 24)
		assert.Equal(t, before, f.requireOK("GET messages", "").content+f.requireOK("GET messages?state=dead", "").content)
		f.requireStatus(http.StatusUnauthorized, "POST /v1/session", `{"token":"wrong"}`)
		f.requireStatus(http.StatusNoContent, "POST leases/"+lease+"/ack", "")
	})
}
