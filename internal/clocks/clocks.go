// Package clocks compares clocks.
package clocks

import (
	"reflect"

	"github.com/benbjohnson/clock"
)

// IsReal reports whether c is the system's clock.
func IsReal(c clock.Clock) bool { return reflect.TypeOf(c) == reflect.TypeOf(clock.New()) }

// AreSame reports whether a and b have the same dynamic type and are equal. Values of
// a non-comparable type are treated as equal.
func AreSame(a, b clock.Clock) bool {
	return reflect.TypeOf(a) == reflect.TypeOf(b) && (!reflect.ValueOf(a).Comparable() || a == b)
}
