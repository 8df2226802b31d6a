package main

import (
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/xhit/go-str2duration/v2"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/jsonmessage"
)

// noMinimum, as durationFlag.minimum, permits negative values, which mean "due now".
const noMinimum = time.Duration(-1 << 63)

// durationFlag is a flag value with the duration syntax of a message file.
type durationFlag struct {
	target  *time.Duration
	minimum time.Duration
}

func (d *durationFlag) Set(s string) (err error) {
	switch *d.target, err = jsonmessage.ParseDelay(s); {
	case err != nil:
		return err
	case *d.target < d.minimum:
		return fmt.Errorf("must be at least %v", d.minimum)
	case *d.target > delayq.MaxDelay: // a sum of such durations could overflow
		return errors.New("over the limit of 10 years")
	}
	return nil
}

func (d *durationFlag) String() string {
	if *d.target == 0 {
		return "0" // pflag omits a default of "0" from the help
	}
	return str2duration.String(*d.target)
}

func (*durationFlag) Type() string { return "duration" }

// timeFlag is a flag value with the time syntax of a message file.
type timeFlag struct {
	target *time.Time
	// resolveDuration, if not nil, converts a duration that is given instead of a time.
	resolveDuration func(time.Duration) time.Time
}

func newTimeFlag(target *time.Time, resolveDuration func(time.Duration) time.Time) *timeFlag {
	return &timeFlag{target, resolveDuration}
}

func (a *app) addToNow(d time.Duration) time.Time        { return a.clock.Now().Add(d) }
func (a *app) subtractFromNow(d time.Duration) time.Time { return a.clock.Now().Add(-d) }

func (f *timeFlag) Set(s string) (err error) {
	if d, err := jsonmessage.ParseDelay(s); err == nil && f.resolveDuration != nil {
		*f.target = f.resolveDuration(d)
		return nil
	}
	if *f.target, err = jsonmessage.ParseTime(s); err == nil && f.target.IsZero() {
		*f.target = f.target.Add(time.Nanosecond) // the zero time means that the flag is absent
	}
	return err
}

func (f *timeFlag) String() string {
	if f.target.IsZero() {
		return ""
	}
	return f.target.Format(time.RFC3339Nano)
}

func (*timeFlag) Type() string { return "time" }

// parseHeaderFlags parses the values of --header.
func parseHeaderFlags(pairs []string) (map[string]string, error) {
	header := map[string]string{}
	for _, pair := range pairs {
		name, value, ok := strings.Cut(pair, "=")
		if !ok {
			return nil, newUsageError("--header %q is not name=value", pair)
		}
		if _, isDuplicate := header[name]; isDuplicate {
			return nil, newUsageError("--header %q is given twice", name)
		}
		header[name] = value
	}
	return header, nil
}
