package topology

import (
	"cmp"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/driver"
	"github.com/delayq/delayq/internal/param"
)

// Config holds the settings of a broker queue. A zero field takes the value of its URL
// parameter, or else the default.
type Config struct {
	// URL holds the address, credentials and vhost. The default is amqp://localhost.
	URL string
	// Queue names the queue (queue=). The default is "default".
	Queue string
	// Addrs are further cluster nodes, as host or host:port (addr=).
	Addrs []string
	// TLS replaces the URL's certificate parameters. It needs an amqps URL.
	TLS *tls.Config
	// AckTimeout is how long a delivery may stay unsettled (ack_timeout=). The default is 15 minutes.
	AckTimeout time.Duration
	// MaxBytes is the approximate maximum number of bytes that a receiver buffers (max_bytes=). The default is 128 MiB.
	MaxBytes int64
	// MaxUnacked is the approximate maximum number of messages that a receiver leaves unacknowledged
	// (max_unacked=), for a hosted broker that limits them. The default is no limit.
	MaxUnacked int
	// Fixed are delays that each get a TTL queue (fixed=). The plugin has no TTL queues, and ignores it.
	Fixed []time.Duration
	// DisableNativeDelay keeps rabbit on TTL queues where the broker can delay a message itself
	// (native_delay=false). The plugin ignores it.
	DisableNativeDelay bool
	// Provisioned means that the topology exists and must not be declared (declare=false).
	Provisioned bool
	// Dedicated means that the handle shares no connection with other handles of the process (share=false).
	Dedicated bool
}

const (
	defaultMaxBytes = 128 << 20
	maxFixedDelays  = 32
	minMaxUnacked   = 16
)

// resolve merges the URL's parameters and the defaults into cfg, and returns the nodes to dial.
func (cfg *Config) resolve() ([]transport.Target, error) {
	u, err := delayq.ParseURL(cmp.Or(cfg.URL, "amqp://localhost"))
	if err != nil {
		return nil, err
	}
	u.Scheme = strings.TrimSuffix(u.Scheme, "+plugin")
	if u.Scheme != "amqp" && u.Scheme != "amqps" {
		return nil, fmt.Errorf("%w: URL scheme %q is not amqp or amqps", delayq.ErrInvalid, u.Scheme)
	}
	var fromCommon driver.CommonConfig
	fromURL, clientParams, err := readParams(u, fromCommon.NewSetters())
	if err != nil {
		return nil, err
	}
	cfg.URL = "" // only the targets keep the password
	common, err := driver.CommonConfig{Queue: cfg.Queue, AckTimeout: cfg.AckTimeout, MaxBytes: cfg.MaxBytes}.
		Resolve(fromCommon, driver.CommonConfig{Queue: "default", MaxBytes: defaultMaxBytes})
	if err != nil {
		return nil, err
	}
	cfg.Queue, cfg.AckTimeout, cfg.MaxBytes = common.Queue, common.AckTimeout, common.MaxBytes
	cfg.MaxUnacked = cmp.Or(cfg.MaxUnacked, fromURL.MaxUnacked)
	cfg.Provisioned = cfg.Provisioned || fromURL.Provisioned
	cfg.DisableNativeDelay = cfg.DisableNativeDelay || fromURL.DisableNativeDelay
	cfg.Dedicated = cfg.Dedicated || fromURL.Dedicated
	cfg.Addrs = slices.Concat(cfg.Addrs, fromURL.Addrs)
	cfg.Fixed = slices.Concat(cfg.Fixed, fromURL.Fixed)
	if err := cfg.validate(u.Scheme, clientParams); err != nil {
		return nil, fmt.Errorf("%w: %w", delayq.ErrInvalid, err)
	}

	u.RawQuery = clientParams.Encode()
	var targets []transport.Target
	for _, addr := range slices.Concat([]string{cmp.Or(u.Host, "localhost")}, cfg.Addrs) {
		if u.Host, err = addDefaultPort(addr, u.Scheme); err != nil {
			return nil, err
		}
		targets = append(targets, transport.Target{URL: u.String(), TLS: cfg.TLS, Name: "delayq " + cfg.Queue})
	}
	return targets, nil
}

// readParams splits the parameters into delayq's and amqp091-go's.
func readParams(u *url.URL, setters map[string]param.Setter) (Config, url.Values, error) {
	var cfg Config
	declare, nativeDelay, share := true, true, true
	setters["addr"] = param.NewListSetter(&cfg.Addrs, param.ParseText)
	setters["max_unacked"] = param.NewSetter(&cfg.MaxUnacked, strconv.Atoi)
	setters["fixed"] = param.NewListSetter(&cfg.Fixed, param.ParseDuration)
	setters["declare"] = param.NewSetter(&declare, param.ParseBool)
	setters["native_delay"] = param.NewSetter(&nativeDelay, param.ParseBool)
	setters["share"] = param.NewSetter(&share, param.ParseBool)
	clientParams := url.Values{}
	forwardToClient := func(check func(string) error, names ...string) {
		for _, name := range names {
			setters[name] = func(value string) error {
				clientParams.Set(name, value)
				return check(value)
			}
		}
	}
	forwardToClient(func(string) error { return nil }, tlsParams...)
	forwardToClient(checkMechanism, "auth_mechanism")
	forwardToClient(checkUint16, "heartbeat", "connection_timeout", "channel_max")
	err := param.ParseQuery(u, setters)
	cfg.Provisioned, cfg.DisableNativeDelay, cfg.Dedicated = !declare, !nativeDelay, !share
	return cfg, clientParams, err
}

var tlsParams = []string{"cacertfile", "certfile", "keyfile", "server_name_indication"}

func checkUint16(value string) error {
	if _, err := strconv.ParseUint(value, 10, 16); err != nil {
		return fmt.Errorf("%q is not a whole number from 0 to 65535", value)
	}
	return nil
}

func checkMechanism(value string) error {
	if !slices.Contains([]string{"plain", "amqplain", "external"}, strings.ToLower(value)) {
		return fmt.Errorf("%q is not plain, amqplain or external", value)
	}
	return nil
}

func (cfg *Config) validate(scheme string, clientParams url.Values) error {
	switch {
	case cfg.MaxUnacked != 0 && cfg.MaxUnacked < minMaxUnacked:
		return fmt.Errorf("max_unacked=%d is out of range: expected at least %d", cfg.MaxUnacked, minMaxUnacked)
	case len(cfg.Fixed) > maxFixedDelays:
		return fmt.Errorf("fixed lists more than %d delays", maxFixedDelays)
	case slices.ContainsFunc(cfg.Fixed, func(d time.Duration) bool { return d <= 0 || d > delayq.MaxDelay }):
		return errors.New("fixed lists a delay that is not a positive duration of at most 10 years")
	case scheme == "amqp" && (cfg.TLS != nil || slices.ContainsFunc(tlsParams, clientParams.Has)):
		return fmt.Errorf("TLS settings (%s) need an amqps URL", strings.Join(tlsParams, ", "))
	case clientParams.Has("certfile") != clientParams.Has("keyfile"):
		return errors.New("certfile and keyfile must be given together")
	}
	return nil
}

func addDefaultPort(addr, scheme string) (string, error) {
	u, err := url.Parse(scheme + "://" + addr)
	if err != nil || u.Host != addr || u.Hostname() == "" || (u.Port() != "" && checkUint16(u.Port()) != nil) {
		return "", fmt.Errorf("%w: the URL's host, or an addr, is not host or host:port", delayq.ErrInvalid)
	}
	port := "5672"
	if scheme == "amqps" {
		port = "5671"
	}
	return net.JoinHostPort(u.Hostname(), cmp.Or(u.Port(), port)), nil
}
