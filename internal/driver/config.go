package driver

import (
	"cmp"
	"fmt"
	"time"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/param"
)

// CommonConfig is the settings that every backend has. A zero field is unset.
type CommonConfig struct {
	Queue      string
	AckTimeout time.Duration
	MaxBytes   int64
}

// NewSetters returns the setters of the URL parameters that fill c.
func (c *CommonConfig) NewSetters() map[string]param.Setter {
	return map[string]param.Setter{
		"queue":       param.NewSetter(&c.Queue, param.ParseText),
		"ack_timeout": param.NewSetter(&c.AckTimeout, param.ParseDuration),
		"max_bytes":   param.NewSetter(&c.MaxBytes, param.ParseBytes),
	}
}

// Resolve fills each unset field of c from the first of fallbacks that has it, and
// validates the result. AckTimeout falls back last to [delayq.DefaultAckTimeout].
func (c CommonConfig) Resolve(fallbacks ...CommonConfig) (CommonConfig, error) {
	for _, f := range append(fallbacks, CommonConfig{AckTimeout: delayq.DefaultAckTimeout}) {
		c = CommonConfig{cmp.Or(c.Queue, f.Queue), cmp.Or(c.AckTimeout, f.AckTimeout), cmp.Or(c.MaxBytes, f.MaxBytes)}
	}
	switch {
	case c.AckTimeout < 0 || c.AckTimeout > delayq.MaxDelay:
		return c, fmt.Errorf("%w: AckTimeout (ack_timeout) of %v is out of range: expected a value greater than 0 and at most 10 years", delayq.ErrInvalid, c.AckTimeout)
	case c.MaxBytes < 0:
		return c, fmt.Errorf("%w: MaxBytes (max_bytes) of %d is negative", delayq.ErrInvalid, c.MaxBytes)
	}
	return c, delayq.ValidateName(c.Queue)
}
