package subject

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"strconv"
)

// maxIdleConnections is more than the producers and the consumers use together.
const maxIdleConnections = 256

// httpTransport sends requests to one server over HTTP/1.1 with keep-alive.
type httpTransport interface {
	exchange(ctx context.Context, method, path string, body []byte) (status int, content []byte, err error)
	closeIdleConnections()
}

// transportBuilder returns a transport to the server at address, which sends token.
type transportBuilder func(address, token string) httpTransport

// standardTransport uses net/http's client.
type standardTransport struct {
	client         *http.Client
	address, token string
}

func newStandardTransport(address, token string) httpTransport {
	return &standardTransport{&http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: maxIdleConnections}}, address, token}
}

func (t *standardTransport) exchange(ctx context.Context, method, path string, body []byte) (int, []byte, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://"+t.address+path, bytes.NewReader(body))
	if err != nil {
		return 0, nil, err
	}
	request.Header.Set("Authorization", "Bearer "+t.token)
	response, err := t.client.Do(request)
	if err != nil {
		return 0, nil, err
	}
	defer response.Body.Close()
	content, err := io.ReadAll(response.Body)
	return response.StatusCode, content, err
}

func (t *standardTransport) closeIdleConnections() { t.client.CloseIdleConnections() }

// minimalTransport does one write and one read for each request, as a load generator does, so
// that it takes little CPU time from a server on the same machine. It needs a Content-Length.
type minimalTransport struct {
	idle           chan *minimalConnection
	address, token string
}

type minimalConnection struct {
	net.Conn
	reader  *bufio.Reader
	request []byte
}

func newMinimalTransport(address, token string) httpTransport {
	return &minimalTransport{make(chan *minimalConnection, maxIdleConnections), address, token}
}

func (t *minimalTransport) exchange(ctx context.Context, method, path string, body []byte) (status int, content []byte, err error) {
	var c *minimalConnection
	select {
	case c = <-t.idle:
	default:
		conn, err := new(net.Dialer).DialContext(ctx, "tcp", t.address)
		if err != nil {
			return 0, nil, err
		}
		c = &minimalConnection{Conn: conn, reader: bufio.NewReader(conn)}
	}
	stop := context.AfterFunc(ctx, func() { _ = c.Close() })
	c.request = fmt.Appendf(c.request[:0], "%s %s HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer %s\r\nContent-Length: %d\r\n\r\n%s",
		method, path, t.address, t.token, len(body), body)
	if _, err = c.Write(c.request); err == nil {
		status, content, err = readResponse(c.reader)
	}
	if stop() && err == nil {
		t.idle <- c
	} else {
		_ = c.Close() // it may be closed already
	}
	return status, content, err
}

func readResponse(reader *bufio.Reader) (status int, content []byte, err error) {
	for err == nil {
		var line []byte
		if line, err = reader.ReadSlice('\n'); err != nil {
			break
		}
		if text, found := bytes.CutPrefix(line, []byte("HTTP/1.1 ")); found {
			status, err = strconv.Atoi(string(text[:min(len(text), 3)]))
		} else if text, found := bytes.CutPrefix(line, []byte("Content-Length:")); found {
			var length uint64
			length, err = strconv.ParseUint(string(bytes.TrimSpace(text)), 10, 31)
			content = make([]byte, length)
		} else if string(line) == "\r\n" {
			_, err = io.ReadFull(reader, content)
			break
		}
	}
	return status, content, err
}

func (t *minimalTransport) closeIdleConnections() {
	for len(t.idle) > 0 {
		_ = (<-t.idle).Close()
	}
}
