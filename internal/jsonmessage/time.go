package jsonmessage

import (
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"
	"unicode"

	"github.com/xhit/go-str2duration/v2"
)

// unitSpacingPattern matches a unit and the spaces around it, as in "1 h 30 m". Spaces
// between digits stay, so that "1 5s" is not read as 15s.
var unitSpacingPattern = regexp.MustCompile(`\s*(\pL+)\s*`)

// delaySyntaxPattern matches the syntax of a duration, whatever its magnitude.
var delaySyntaxPattern = regexp.MustCompile(`^[-+]?((\d+\.?\d*|\.\d+)(ns|us|µs|μs|ms|s|m|h|d|w))+$`)

// maxTimeBytes bounds the work of parsing a time or a duration.
const maxTimeBytes = 256

// ParseDelay parses a duration such as 90s, 1h30m or 7d.
func ParseDelay(s string) (time.Duration, error) {
	if s = strings.TrimSpace(s); len(s) > maxTimeBytes {
		return 0, fmt.Errorf("%.40q has %d bytes, which is too long for a duration", s, len(s))
	}
	compact := s
	if strings.Contains(s, " ") {
		compact = unitSpacingPattern.ReplaceAllString(s, "$1")
	}
	if d, err := str2duration.ParseDuration(compact); err == nil {
		return d, nil
	}
	if delaySyntaxPattern.MatchString(compact) {
		return 0, fmt.Errorf("%.40q is out of range: a delay has a limit of 10 years", s)
	}
	if isNumber(s) {
		return 0, fmt.Errorf("%.40s has no unit: write %.40[1]ss for seconds or %.40[1]sms for milliseconds", s)
	}
	return 0, fmt.Errorf("%.40q is not a duration such as 90s, 1h30m or 7d (the units are ms, s, m, h, d and w)", s)
}

// zoneLayouts are the accepted time zone formats: those of RFC 3339, date(1), Python and PostgreSQL.
var zoneLayouts = []string{"Z07:00", "Z0700", "Z07", " Z07:00", " Z0700", " UTC"}

var dateTimeLayouts = []string{"2006-01-02T15:04:05", "2006-01-02T15:04"}

// ParseTime parses an RFC 3339 time or an unambiguous variant of that format, or a local time followed
// by an IANA zone name, such as "2030-01-31 09:00 Asia/Shanghai".
func ParseTime(s string) (time.Time, error) {
	const sample = `2030-01-31T09:00:00Z, 2030-01-31T09:00:00+01:00 or "2030-01-31 09:00 Asia/Shanghai"`
	if s = strings.TrimSpace(s); len(s) > maxTimeBytes {
		return time.Time{}, fmt.Errorf("%.40q has %d bytes, which is too long for a time", s, len(s))
	}
	timestamp := normalizeTimestamp(s)
	for _, dateTimeLayout := range dateTimeLayouts {
		for _, zone := range zoneLayouts {
			if t, err := time.Parse(dateTimeLayout+zone, timestamp); err == nil {
				return t, nil
			}
		}
	}
	if t, ok := parseWallTime(s); ok {
		return time.Time{}, fmt.Errorf("%.40q has no time zone: write %s for UTC, or replace the Z by an offset such as +01:00, "+
			"or by a space and a zone name such as Asia/Shanghai", s, t.Format(time.RFC3339Nano))
	}
	if wallText, zoneName, found := strings.CutLast(s, " "); found && unicode.IsLetter(rune(zoneName[0])) {
		if t, ok := parseWallTime(wallText); ok {
			return resolveLocalTime(t, zoneName)
		}
	}
	if isNumber(s) {
		return time.Time{}, fmt.Errorf("%.40s is a bare number, which could be seconds or milliseconds: write a time such as %s", s, sample)
	}
	return time.Time{}, fmt.Errorf("%.40q is not a valid time such as %s", s, sample)
}

// normalizeTimestamp converts s to upper case, and a space after the date to "T".
func normalizeTimestamp(s string) string {
	s = strings.ToUpper(strings.TrimSpace(s))
	if n := len(time.DateOnly); len(s) > n && s[n] == ' ' {
		return s[:n] + "T" + s[n+1:]
	}
	return s
}

// parseWallTime parses a date, with or without a time of day, that has no zone. The result is in UTC.
func parseWallTime(s string) (time.Time, bool) {
	for _, layout := range append([]string{time.DateOnly}, dateTimeLayouts...) {
		if t, err := time.Parse(layout, normalizeTimestamp(s)); err == nil {
			return t, true
		}
	}
	return time.Time{}, false
}

func isNumber(s string) bool {
	_, err := strconv.ParseFloat(s, 64)
	return err == nil
}
