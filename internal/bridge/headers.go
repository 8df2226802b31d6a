package bridge

import (
	"fmt"
	"math"
	"reflect"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/delayq/delayq"
)

// The headers that producers set.
const (
	delayHeader  = "x-delay"
	keyHeader    = "x-delayq-key"
	cancelHeader = "x-delayq-cancel"
)

func millisToDuration(n int64) time.Duration { return time.Duration(n) * time.Millisecond }

// parseDelay returns x-delay in whole milliseconds, or 0 for no delay. For a delay above
// delayq.MaxDelay, it returns both the value and an error.
func parseDelay(header any) (delayMillis int64, err error) {
	if header == nil {
		return 0, nil
	}
	// A float64 holds every delay within the limit exactly.
	n := math.NaN()
	s, ok := convertToString(header)
	if decimal, isDecimal := header.(amqp.Decimal); isDecimal {
		s, ok = fmt.Sprintf("%de-%d", decimal.Value, decimal.Scale), true
	}
	if ok {
		if parsed, err := strconv.ParseFloat(strings.TrimSpace(s), 64); err == nil {
			n = parsed
		}
	} else if v := reflect.ValueOf(header); v.CanFloat() {
		n = v.Float()
	}
	switch {
	case math.IsNaN(n) || math.IsInf(n, 0):
		return 0, fmt.Errorf("%s %s is not a number of milliseconds", delayHeader, quoteHeader(header))
	case math.Trunc(n) > float64(delayq.MaxDelay.Milliseconds()):
		return int64(min(n, 1<<62)), fmt.Errorf("%s %s is over the limit of 10 years", delayHeader, quoteHeader(header))
	}
	return int64(max(n, 0)), nil
}

func parseKey(name string, header any) (string, error) {
	key, ok := convertToString(header)
	if !ok || delayq.ValidateKeys(key) != nil {
		return "", fmt.Errorf("%s %s is not an integer or a string of 1 to %d bytes", name, quoteHeader(header), delayq.MaxKeyBytes)
	}
	return key, nil
}

// convertToString converts a string, a byte slice or an integer of any width.
func convertToString(header any) (string, bool) {
	switch v := header.(type) {
	case string:
		return v, true
	case []byte:
		return string(v), true
	case int8, uint8, int16, uint16, int32, uint32, int64:
		return fmt.Sprint(v), true
	}
	return "", false
}

// quoteHeader quotes the first 60 characters of header for a dead-letter reason.
func quoteHeader(header any) string {
	s, ok := convertToString(header)
	if !ok {
		s = fmt.Sprint(header)
	}
	return fmt.Sprintf("%.60q", s)
}
