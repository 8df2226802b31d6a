package httpapi

import (
	"net/http"
	"strconv"
	"time"

	"github.com/delayq/delayq/internal/jsonmessage"
)

const contentTypeJSON = "application/json"

// writeTimeout is the time for which a client may read a response after the request's own wait.
const writeTimeout = time.Minute

// writeJSON returns an error only if it has written nothing.
func (c *call) writeJSON(value any) error {
	content, err := jsonmessage.Append(nil, value)
	if err == nil {
		c.writeContent(http.StatusOK, contentTypeJSON, content)
	}
	return err
}

// writeContent ignores a failed write, which means that the client has disconnected.
func (c *call) writeContent(status int, contentType string, content []byte) {
	_ = writeResponse(c.w, status, contentType, content)
}

func (c *call) writeNoContent() error {
	c.w.WriteHeader(http.StatusNoContent)
	return nil
}

func writeResponse(w http.ResponseWriter, status int, contentType string, content []byte) error {
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Length", strconv.Itoa(len(content)))
	w.WriteHeader(status)
	_, err := w.Write(content)
	return err
}

// extendWriteDeadline keeps the server's WriteTimeout from ending a request that will block for wait.
func (c *call) extendWriteDeadline(wait time.Duration) {
	_ = http.NewResponseController(c.w).SetWriteDeadline(time.Now().Add(wait + writeTimeout)) // a wrapper may not support it
}
