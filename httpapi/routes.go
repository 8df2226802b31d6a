package httpapi

import (
	"context"
	"maps"
	"net/http"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/delayq/delayq"
)

// operation is one method of one path.
type operation struct {
	serve func(*call) error
	// access is the least that the caller needs.
	access Access
	// parameters are the permitted query parameters, separated by spaces.
	parameters string
}

// route maps the methods of one path to their operations.
type route map[string]operation

const queuePath = "/v1/queues/{queue}"

// listRoutes has the paths of openapi.json.
func (h *Handler) listRoutes() map[string]route {
	const (
		get, post      = http.MethodGet, http.MethodPost
		bodyParameters = " body_encoding max_body_bytes"
		listParameters = "state key key_prefix type due_from due_before reason reason_contains recurring include_unkeyed limit cursor"
	)
	return map[string]route{
		"/readyz":          {get: {h.getReadiness, NoAccess, ""}},
		"/metrics":         {get: {h.getMetrics, ReadOnly, ""}},
		"/openapi.json":    {get: {getOpenAPI, ReadOnly, ""}},
		"/v1/openapi.json": {get: {getOpenAPI, ReadOnly, ""}},
		"/v1/session": {
			post:              {h.createSession, NoAccess, ""},
			get:               {getSession, ReadOnly, ""},
			http.MethodDelete: {h.deleteSession, ReadOnly, ""},
		},
		"/v1/cron":   {get: {h.listOccurrences, ReadOnly, "expression count from"}},
		"/v1/queues": {get: {h.listQueues, ReadOnly, ""}},

		queuePath + "/stats":     {get: {getStats, ReadOnly, ""}},
		queuePath + "/histogram": {get: {getHistogram, ReadOnly, "window buckets"}},
		queuePath + "/messages": {
			post: {scheduleMessages, ReadWrite, ""},
			get:  {listMessages, ReadOnly, listParameters + bodyParameters},
		},
		queuePath + "/message": {
			get:               {getMessage, ReadOnly, "key id cursor" + bodyParameters},
			http.MethodPatch:  {updateMessage, ReadWrite, "key" + bodyParameters},
			http.MethodDelete: {cancelMessage, ReadWrite, "key"},
		},
		queuePath + "/leases":                     {post: {h.acquireLeases, ReadWrite, "wait max body_encoding"}},
		queuePath + "/leases/{lease}/ack":         {post: {h.ackLease, ReadWrite, ""}},
		queuePath + "/leases/{lease}/retry":       {post: {h.retryLease, ReadWrite, ""}},
		queuePath + "/leases/{lease}/release":     {post: {h.releaseLease, ReadWrite, ""}},
		queuePath + "/leases/{lease}/dead-letter": {post: {h.deadLetterLease, ReadWrite, ""}},
		queuePath + "/leases/{lease}/extend":      {post: {h.extendLease, ReadWrite, ""}},
		queuePath + "/dead/reasons":               {get: {countDeadLetterReasons, ReadOnly, ""}},
		queuePath + "/dead/redrive":               {post: {h.newSelectionServer(delayq.RedriveDeadLetters), ReadWrite, ""}},
		queuePath + "/dead/purge":                 {post: {h.newSelectionServer(delayq.PurgeDeadLetters), ReadWrite, ""}},
	}
}

func (h *Handler) newMux() *http.ServeMux {
	mux := http.NewServeMux()
	for pattern, methods := range h.listRoutes() {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			if err := h.serveRoute(w, r, methods); err != nil {
				writeProblem(w, err)
			}
		})
	}
	mux.HandleFunc("/", func(w http.ResponseWriter, r *http.Request) {
		if !h.files.serveFile(w, r) {
			h.refuseUnknownPath(w, r)
		}
	})
	return mux
}

// ServeHTTP serves a request from whose path any prefix has been removed, as by [http.StripPrefix].
func (h *Handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	if r.URL.Path == "" && redirectToTrailingSlash(w, r) {
		return
	}
	if !strings.HasPrefix(r.URL.Path, "/") { // the prefix included the slash
		r = r.Clone(r.Context())
		r.URL.Path, r.URL.RawPath = "/"+r.URL.Path, "/"+r.URL.EscapedPath()
	}
	// The mux would redirect such a path to its clean form, without the prefix.
	if escaped := r.URL.EscapedPath(); escaped != path.Clean(escaped) {
		h.refuseUnknownPath(w, r)
		return
	}
	h.mux.ServeHTTP(w, r)
}

// redirectToTrailingSlash makes the dashboard's relative URLs resolve under the prefix. The
// location is relative too, so it is also correct behind a proxy that removes a prefix.
func redirectToTrailingSlash(w http.ResponseWriter, r *http.Request) bool {
	original, err := url.ParseRequestURI(r.RequestURI)
	if err != nil || original.Path == "" || strings.HasSuffix(original.EscapedPath(), "/") {
		return false
	}
	w.Header().Set("Location", "./"+path.Base(original.EscapedPath())+"/")
	w.WriteHeader(http.StatusTemporaryRedirect)
	return true
}

func (h *Handler) refuseUnknownPath(w http.ResponseWriter, r *http.Request) {
	_, err := h.authorizer.requireAccess(r, ReadOnly)
	if err == nil {
		err = newProblem(codeNoSuchRoute, "there is no route %.100q: see /openapi.json, and percent-encode the queue's name", r.URL.Path)
	}
	writeProblem(w, err)
}

// serveRoute checks, in this order, the origin, the caller, the method, the queue and the query.
func (h *Handler) serveRoute(w http.ResponseWriter, r *http.Request, methods route) (err error) {
	if err := h.origins.Check(r); err != nil {
		return newProblem(codeCrossOrigin, "a page from another origin may not send this request: %v", err)
	}
	op, isAllowed := methods[r.Method]
	if r.Method == http.MethodHead {
		op, isAllowed = methods[http.MethodGet]
	}
	if !isAllowed {
		op.access = ReadOnly
	}
	c := &call{w: w, r: r, cfg: &h.cfg}
	if op.access != NoAccess {
		if c.caller, err = h.authorizer.requireAccess(r, op.access); err != nil {
			return err
		}
	}
	if !isAllowed {
		allowed := strings.Join(slices.Sorted(maps.Keys(methods)), ", ")
		w.Header().Set("Allow", allowed)
		return newProblem(codeMethodNotAllowed, "the method %.20q is not one of %s", r.Method, allowed)
	}
	if name := r.PathValue("queue"); name != "" {
		if c.queue = findQueue(h.queues, name); c.queue == nil {
			return newProblem(codeNoSuchQueue, "this server has no queue %.200q: see /v1/queues", name)
		}
	}
	if c.query, err = parseQuery(r.URL.RawQuery, op.parameters); err != nil {
		return err
	}
	return op.serve(c)
}

// call is one authorised request.
type call struct {
	w      http.ResponseWriter
	r      *http.Request
	cfg    *Config
	caller caller
	query  query
	// queue is nil if the path names none.
	queue *servedQueue
}

// startTimeout returns the context for the request's queue operations. It follows the reading of the body.
func (c *call) startTimeout() (context.Context, context.CancelFunc) {
	return context.WithTimeout(c.r.Context(), c.cfg.Timeout)
}
