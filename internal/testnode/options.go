package testnode

// Option changes how a node is set up.
type Option func(*settings)

type settings struct {
	plugin, tls bool
	management  bool
	config      []string
	advanced    string
}

func applyOptions(opts []Option) settings {
	s := settings{advanced: "[]."}
	for _, opt := range opts {
		opt(&s)
	}
	return s
}

// WithPlugin enables the delayed-message plugin found in DELAYQ_TEST_PLUGINS_DIR.
func WithPlugin() Option {
	return func(s *settings) { s.plugin = true }
}

// WithManagement enables the management plugin on a loopback port; see Node.ManagementURL.
func WithManagement() Option {
	return func(s *settings) { s.management = true }
}

// WithConfig adds lines to rabbitmq.conf, such as "consumer_timeout = 5000".
func WithConfig(lines ...string) Option {
	return func(s *settings) { s.config = append(s.config, lines...) }
}

// WithAdvancedConfig sets the whole of advanced.config: one Erlang list followed by a period.
func WithAdvancedConfig(terms string) Option {
	return func(s *settings) { s.advanced = terms }
}

// WithTLS adds a listener that requires a client certificate; see Node.TLS.
func WithTLS() Option {
	return func(s *settings) { s.tls = true }
}
