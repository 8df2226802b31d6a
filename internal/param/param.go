// Package param parses the query parameters of a queue URL.
package param

import (
	"errors"
	"fmt"
	"maps"
	"math"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/xhit/go-str2duration/v2"

	"github.com/delayq/delayq"
)

// Setter stores one parameter's value.
type Setter func(value string) error

// ParseQuery passes each query parameter of u to the Setter with that name. An unknown,
// repeated, empty or malformed parameter returns [delayq.ErrInvalid] with its name.
func ParseQuery(u *url.URL, setters map[string]Setter) error {
	seen := map[string]bool{}
	for pair := range strings.SplitSeq(u.RawQuery, "&") {
		if pair == "" {
			continue
		}
		name, value, _ := strings.Cut(pair, "=")
		set, ok := setters[name]
		if !ok {
			return fmt.Errorf("%w: unknown URL parameter %q; known: %s",
				delayq.ErrInvalid, name, strings.Join(slices.Sorted(maps.Keys(setters)), ", "))
		}
		value, err := url.QueryUnescape(value)
		switch {
		case err != nil:
		case seen[name]:
			err = errors.New("given twice")
		case value == "":
			err = errors.New("has no value")
		default:
			err = set(value)
		}
		if err != nil {
			return fmt.Errorf("%w: URL parameter %q: %w", delayq.ErrInvalid, name, err)
		}
		seen[name] = true
	}
	return nil
}

// NewSetter returns a Setter that stores the result of parse in destination.
func NewSetter[T any](destination *T, parse func(string) (T, error)) Setter {
	return func(value string) (err error) {
		*destination, err = parse(value)
		return err
	}
}

// NewListSetter returns a Setter that parses comma-separated values and appends them to
// destination.
func NewListSetter[T any](destination *[]T, parse func(string) (T, error)) Setter {
	return func(values string) error {
		for value := range strings.SplitSeq(values, ",") {
			v, err := parse(value)
			if err != nil {
				return err
			}
			*destination = append(*destination, v)
		}
		return nil
	}
}

// ParseText returns value unchanged.
func ParseText(value string) (string, error) { return value, nil }

// ParseBool parses true or false.
func ParseBool(value string) (bool, error) {
	b, err := strconv.ParseBool(value)
	if err != nil {
		return false, fmt.Errorf("%q is not true or false", value)
	}
	return b, nil
}

// ParseDuration parses a positive duration of at most [delayq.MaxDelay], such as 90s,
// 1h30m or 7d.
func ParseDuration(value string) (time.Duration, error) {
	d, err := str2duration.ParseDuration(value)
	if err != nil || d <= 0 || d > delayq.MaxDelay {
		return 0, fmt.Errorf("%q is not a positive duration of at most 10 years, such as 90s, 1h30m or 7d", value)
	}
	return d, nil
}

// ParseBytes parses a positive size such as 4096 or 64MiB.
func ParseBytes(value string) (int64, error) {
	n, err := humanize.ParseBytes(value)
	if err != nil || n == 0 || n > math.MaxInt64 {
		return 0, fmt.Errorf("%q is not a positive size such as 4096 or 64MiB", value)
	}
	return int64(n), nil
}
