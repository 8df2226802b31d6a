package main

import (
	"context"
	"crypto/rand"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/delayq/delayq/httpapi"
)

const (
	readHeaderTimeout = 10 * time.Second
	// transferTimeout limits both the reading of a request and the writing of a response.
	transferTimeout = time.Minute
	idleTimeout     = 2 * time.Minute
	maxHeaderBytes  = 64 << 10
	// drainTimeout is how long requests may continue after an interrupt.
	drainTimeout = 10 * time.Second
	// minTokenLength is the length below which a token causes a warning.
	minTokenLength = 16
)

type serveOptions struct {
	urls                      []string
	listen, certFile, keyFile string
	api                       httpapi.Config
}

func newServeCommand(a *app) *cobra.Command {
	var o serveOptions
	cmd := &cobra.Command{
		Use:   "serve",
		Short: "Serve the HTTP API and the dashboard",
		Long: `Serve one or more queues over HTTP, with a dashboard, until interrupted. With no
--url and no DELAYQ_URL, it serves the queue "default" in the file ./delayq.db.

Requests need the token in DELAYQ_TOKEN, or the one in DELAYQ_READ_TOKEN for
read-only access. If neither is set, it generates a token and prints a sign-in link.`,
		Example: `  delayq serve
  DELAYQ_TOKEN=... delayq serve --url 'sqlite:app.db?queue=emails' --url 'amqp://localhost/?queue=orders'`,
		Args: cobra.NoArgs,
		// The root's check is of the --url flag that this command replaces.
		PersistentPreRun: func(*cobra.Command, []string) {},
		RunE: func(cmd *cobra.Command, _ []string) error {
			switch {
			case min(o.api.MaxRequestBytes, int64(o.api.MaxBatchSize), int64(o.api.MaxLeases)) < 1:
				return newUsageError("--max-request-bytes, --max-batch-size and --max-leases must be at least 1")
			case o.listen == "":
				return newUsageError("--listen is empty")
			}
			isTLS := cmd.Flags().Changed("tls-cert") || cmd.Flags().Changed("tls-key")
			if isTLS && (o.certFile == "" || o.keyFile == "") {
				return newUsageError("TLS needs both --tls-cert and --tls-key")
			}
			return ignoreInterrupt(cmd.Context(), a.runServer(cmd.Context(), o))
		},
	}
	flags := cmd.Flags()
	flags.StringArrayVar(&o.urls, "url", nil, "a queue's `URL`, or NAME=URL to serve it under another name; may be repeated (default $DELAYQ_URL, or "+defaultServeURL+")")
	flags.StringVar(&o.listen, "listen", "127.0.0.1:8080", "the `address` to listen on; port 0 selects a free one")
	flags.StringVar(&o.certFile, "tls-cert", "", "serve HTTPS with the certificate chain in this PEM `file`")
	flags.StringVar(&o.keyFile, "tls-key", "", "the PEM `file` with the certificate's private key")
	flags.Int64Var(&o.api.MaxRequestBytes, "max-request-bytes", httpapi.DefaultMaxRequestBytes, "refuse a request body over `N` bytes")
	flags.IntVar(&o.api.MaxBatchSize, "max-batch-size", httpapi.DefaultMaxBatchSize, "schedule or lease at most `N` messages in one request")
	flags.IntVar(&o.api.MaxLeases, "max-leases", httpapi.DefaultMaxLeases, "allow at most `N` open leases and waiting requests")
	return cmd
}

// runServer opens the queues last, so that an error in a flag creates no file.
func (a *app) runServer(ctx context.Context, o serveOptions) error {
	log := a.newLogger(slog.LevelInfo)
	if a.json {
		log = slog.New(slog.NewJSONHandler(a.stderr, nil))
	}
	sources, err := a.parseQueueSources(o.urls)
	if err != nil {
		return err
	}
	server := &http.Server{
		ReadHeaderTimeout: readHeaderTimeout, ReadTimeout: transferTimeout, WriteTimeout: 2*transferTimeout + a.timeout,
		IdleTimeout: idleTimeout, MaxHeaderBytes: maxHeaderBytes, ErrorLog: slog.NewLogLogger(log.Handler(), slog.LevelWarn),
	}
	if o.certFile != "" {
		certificate, err := tls.LoadX509KeyPair(o.certFile, o.keyFile)
		if err != nil {
			return newUsageError("--tls-cert and --tls-key: %w", err)
		}
		server.TLSConfig = &tls.Config{Certificates: []tls.Certificate{certificate}}
	}
	listener, err := net.Listen("tcp", o.listen)
	if err != nil {
		return newUsageError("--listen: %w", err)
	}
	defer listener.Close()

	generatedToken := ""
	o.api.Timeout, o.api.Token, o.api.ReadToken = a.timeout, a.getenv("DELAYQ_TOKEN"), a.getenv("DELAYQ_READ_TOKEN")
	if o.api.Token == "" && o.api.ReadToken == "" {
		generatedToken = rand.Text()
		o.api.Token = generatedToken
	}
	address := listener.Addr().(*net.TCPAddr)
	logSecurityWarnings(log, o.api, !address.IP.IsLoopback() && server.TLSConfig == nil)

	return a.withServedQueues(ctx, sources, log, func(queues []httpapi.Queue, metrics http.Handler) error {
		o.api.Queues, o.api.Metrics = queues, metrics
		handler, err := httpapi.NewHandler(o.api)
		if err != nil {
			return err
		}
		server.Handler = handler
		if err := a.printServerAddress(formatBaseURL(address, server.TLSConfig != nil), generatedToken, queues); err != nil {
			return errors.Join(err, handler.Close())
		}
		return serveUntilInterrupted(ctx, server, listener, handler)
	})
}

func logSecurityWarnings(log *slog.Logger, cfg httpapi.Config, isExposedWithoutTLS bool) {
	if isExposedWithoutTLS {
		log.Warn("delayq: other hosts can connect without TLS, so tokens travel in clear text: use --tls-cert or a TLS proxy")
	}
	for variable, token := range map[string]string{"DELAYQ_TOKEN": cfg.Token, "DELAYQ_READ_TOKEN": cfg.ReadToken} {
		if token != "" && len(token) < minTokenLength {
			log.Warn("delayq: a token is short enough to guess", "variable", variable, "recommended_length", minTokenLength)
		}
	}
}

func formatBaseURL(address *net.TCPAddr, isTLS bool) string {
	u := url.URL{Scheme: "http", Host: address.String(), Path: "/"}
	if isTLS {
		u.Scheme = "https"
	}
	if address.IP.IsUnspecified() {
		u.Host = net.JoinHostPort("localhost", strconv.Itoa(address.Port))
	}
	return u.String()
}

// printServerAddress prints a token only if it was generated, and never to the log.
func (a *app) printServerAddress(baseURL, generatedToken string, queues []httpapi.Queue) error {
	result := map[string]string{"url": baseURL}
	text := "Serving " + baseURL
	for _, q := range queues {
		text += fmt.Sprintf("\n  queue %q on %s", q.Name, q.Backend)
	}
	if generatedToken != "" {
		// A browser does not send the fragment, so the token reaches no proxy's log.
		result["token"], result["sign_in_url"] = generatedToken, baseURL+"#token="+generatedToken
		text += fmt.Sprintf("\n\nSign in:  %s\nFor API clients, and to keep the token after a restart:\n  export DELAYQ_TOKEN=%s", result["sign_in_url"], generatedToken)
	}
	return a.printResult(result, text)
}

// serveUntilInterrupted closes the handler first, because Shutdown would wait for its long polls.
func serveUntilInterrupted(ctx context.Context, server *http.Server, listener net.Listener, handler *httpapi.Handler) error {
	served := make(chan error, 1)
	go func() {
		if server.TLSConfig != nil {
			served <- server.ServeTLS(listener, "", "")
		} else {
			served <- server.Serve(listener)
		}
	}()
	defer server.Close()
	select {
	case err := <-served:
		return errors.Join(err, handler.Close())
	case <-ctx.Done():
	}
	err := handler.Close()
	drainCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
	defer cancel()
	if server.Shutdown(drainCtx) != nil {
		err = errors.Join(err, fmt.Errorf("requests were still running %v after the interrupt, and were aborted", drainTimeout))
	}
	if serveErr := <-served; !errors.Is(serveErr, http.ErrServerClosed) {
		err = errors.Join(err, serveErr)
	}
	return err
}
