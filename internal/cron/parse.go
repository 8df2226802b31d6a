// Package cron computes the instants of a cron expression. A library parses the fields and
// matches them against a wall clock, and this package applies the time zone.
package cron

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	gocron "github.com/netresearch/go-cron"

	"github.com/delayq/delayq/internal/zone"
)

// searchYears exceeds the 8 years that can separate two leap days.
const searchYears = 9

var (
	parser = gocron.MustNewParser(gocron.Minute | gocron.Hour | gocron.Dom | gocron.Month | gocron.Dow |
		gocron.Descriptor | gocron.DowOrDom | gocron.StrictDays).WithMaxSearchYears(searchYears)
	descriptors = []string{"@hourly", "@daily", "@midnight", "@weekly", "@monthly", "@yearly", "@annually"}
)

// Schedule is a parsed expression. Its instants are whole seconds.
type Schedule struct {
	// interval is set for @every, and the other fields otherwise.
	interval time.Duration
	// fields matches wall-clock times, which are given to it in UTC.
	fields   *gocron.SpecSchedule
	location *time.Location
	// followsClock means that the hour field has a wildcard or a step.
	followsClock bool
}

// Parse accepts five fields, a descriptor, or @every and a duration, after an optional CRON_TZ=ZONE.
func Parse(expression string) (s Schedule, err error) {
	words := strings.Fields(expression)
	if s.location = time.UTC; len(words) > 0 && strings.Contains(words[0], "=") {
		if s.location, err = parseZone(words[0]); err != nil {
			return s, err
		}
		words = words[1:]
	}
	switch {
	case len(words) > 0 && words[0] == "@every":
		s.interval, err = time.ParseDuration(strings.Join(words[1:], " "))
		if err != nil || s.interval < time.Second || s.interval%time.Second != 0 {
			return s, errors.New("@every needs a duration in whole seconds, such as 90s or 1h30m")
		}
		return s, nil
	case len(words) > 0 && words[0][0] == '@':
		if len(words) > 1 || !slices.Contains(descriptors, words[0]) {
			return s, fmt.Errorf("expected @every and a duration, or only one of %s", strings.Join(descriptors, ", "))
		}
		s.followsClock = words[0] == "@hourly"
	case len(words) != 5:
		return s, fmt.Errorf("expected 5 fields (minute, hour, day of month, month, day of week), found %d", len(words))
	default:
		s.followsClock = strings.ContainsAny(words[1], "*?/")
	}
	s.fields, err = parseFields(words)
	return s, err
}

func parseZone(assignment string) (*time.Location, error) {
	name, found := strings.CutPrefix(assignment, "CRON_TZ=")
	if !found {
		return nil, errors.New("a time zone is written as CRON_TZ=Asia/Shanghai")
	}
	if name == "Local" {
		return nil, errors.New("the zone Local differs between hosts: use a name such as Asia/Shanghai")
	}
	return zone.LoadLocation(name)
}

func parseFields(words []string) (*gocron.SpecSchedule, error) {
	for _, word := range words {
		for item := range strings.SplitSeq(word, ",") {
			// The library would ignore an empty item, and the end of a range that starts with a wildcard.
			if item == "" || strings.HasPrefix(item, "*-") || strings.HasPrefix(item, "?-") || strings.Contains(item, "=") {
				return nil, fmt.Errorf("field %q is not a list of values, ranges and steps", word)
			}
		}
	}
	parsed, err := parser.Parse(strings.Join(words, " "))
	if err != nil {
		return nil, err
	}
	fields, ok := parsed.(*gocron.SpecSchedule)
	if !ok {
		return nil, errors.New("it has no calendar fields")
	}
	fields.Location = time.UTC
	return fields, nil
}
