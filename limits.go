package delayq

import (
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// The limits are the same on every backend, so that what passes a test on one
// is accepted by the others.
const (
	MaxDelay       = 3653 * 24 * time.Hour // any ten calendar years
	MaxBodyBytes   = 8 << 20
	MaxHeaderBytes = 32 << 10 // names and values together
	MaxKeyBytes    = 255
	MaxTypeBytes   = 255
	MaxCronBytes   = 255
	MaxNameBytes   = 200
	MaxReasonBytes = 1 << 10

	// MaxCronKeyBytes is the limit on the Key of a message with a Cron. The key of an occurrence adds its instant.
	MaxCronKeyBytes = MaxKeyBytes - len("@2006-01-02T15:04:05Z")

	// DefaultAckTimeout is how long a delivery may stay unsettled.
	DefaultAckTimeout = 15 * time.Minute
	// MaxAbandons is the lease expiry limit: the number of ack timeouts, or detected consumer
	// crashes, in one attempt after which the message is dead-lettered.
	MaxAbandons = 5
	// ReasonAbandoned is the Reason of such a message.
	ReasonAbandoned = "abandoned too often: its receiver died or did not settle it within the ack timeout"
)

// minAtUnixSeconds is the start of the year 0, the first that RFC 3339 can express.
const minAtUnixSeconds = -62167219200

// Due returns the due time of m if it is scheduled at now. At is a wall
// clock time: its monotonic clock reading is ignored. With a Cron it is the first instant.
func (m *Message) Due(now time.Time) time.Time {
	if m.Cron != "" {
		_, first, _ := parseCron(m.Cron, now, now) // Validate reports the error
		return first
	}
	if at := m.At.Round(0); at.After(now) {
		return at
	}
	return now.Add(max(m.After, 0))
}

// Validate checks a batch that is to be scheduled at now. Schedule calls it.
func Validate(now time.Time, msgs ...Message) error {
	for i := range msgs {
		if msgs[i].IfPresent && (len(msgs) > 1 || msgs[i].Key == "" || msgs[i].IfAbsent) {
			return newInvalidError("IfPresent needs a Key, excludes IfAbsent, and must be the only message of its call")
		}
		if err := msgs[i].validate(now); err != nil {
			if len(msgs) > 1 {
				return fmt.Errorf("%w (message at index %d)", err, i)
			}
			return err
		}
	}
	return nil
}

func (m *Message) validate(now time.Time) error {
	if !m.At.IsZero() {
		if m.After != 0 {
			return newInvalidError("both At and After are set")
		}
		if err := checkAt(m.At, now); err != nil {
			return err
		}
	}
	if len(m.Body) > MaxBodyBytes {
		return newInvalidError("body of %d bytes is over the limit of 8 MiB", len(m.Body))
	}
	if m.IfAbsent && m.Key == "" {
		return fmt.Errorf("%w: IfAbsent needs a Key", ErrInvalid)
	}
	if m.Key != "" {
		if err := ValidateKeys(m.Key); err != nil {
			return err
		}
	}
	if len(m.Header) > 0 {
		size := 0
		for name, value := range m.Header {
			size += len(name) + len(value)
		}
		if size > MaxHeaderBytes {
			return newInvalidError("headers of %d bytes are over the limit of 32 KiB", size)
		}
	}
	if m.Type != "" {
		if err := checkType(m.Type); err != nil {
			return err
		}
	}
	if m.Cron != "" {
		return m.validateCron(now)
	}
	return checkDelay(m.After)
}

func checkType(name string) error {
	if len(name) > MaxTypeBytes {
		return newInvalidError("Type of %d bytes is over the limit of 255 bytes", len(name))
	}
	for i := range len(name) {
		if name[i] < ' ' || name[i] > '~' { // printable ASCII needs no decoding
			return checkText("Type", name)
		}
	}
	return nil
}

func checkText(field, text string) error {
	if !utf8.ValidString(text) || strings.ContainsFunc(text, unicode.IsControl) {
		return newInvalidError("%s %q is not UTF-8 text without control characters", field, text)
	}
	return nil
}

// checkAt compares Unix seconds first. Near the limits of int64 a time.Time
// overflows, and After, Sub and Format then return wrong results.
func checkAt(at, now time.Time) error {
	latest := now.Round(0).Add(MaxDelay)
	switch seconds := at.Unix(); {
	case seconds < minAtUnixSeconds:
		return newInvalidError("At (Unix time %d) is before the year 0", seconds)
	case seconds > latest.Unix() || at.After(latest):
		return newInvalidError("At (Unix time %d) is over the limit of 10 years from now", seconds)
	}
	return nil
}

func checkDelay(d time.Duration) error {
	if d > MaxDelay {
		return newInvalidError("delay of %d days is over the limit of 10 years for After", d/(24*time.Hour))
	}
	return nil
}

// ValidateKeys checks keys. Cancel calls it.
func ValidateKeys(keys ...string) error {
	for _, key := range keys {
		if key == "" {
			return newInvalidError("key is empty")
		}
		if len(key) > MaxKeyBytes {
			return newInvalidError("key of %d bytes is over the limit of 255 bytes", len(key))
		}
	}
	return nil
}

// ValidateName checks a queue name. Opening a queue calls it.
func ValidateName(name string) error {
	if len(name) > MaxNameBytes {
		return newInvalidError("queue name of %d bytes is over the limit of 200 bytes", len(name))
	}
	// RabbitMQ strips line breaks from names, which would merge two queues.
	return checkText("queue name", name)
}
