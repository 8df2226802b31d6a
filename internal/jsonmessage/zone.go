package jsonmessage

import (
	"fmt"
	"slices"
	"time"

	"github.com/delayq/delayq/internal/zone"
)

// resolveLocalTime returns the instant at which the named zone has the date and time of day of
// wallTime, which is in UTC. It returns an error if an offset change skips or repeats that time.
func resolveLocalTime(wallTime time.Time, zoneName string) (time.Time, error) {
	location, err := zone.LoadLocation(zoneName)
	if err != nil {
		return time.Time{}, err
	}
	var instants []time.Time
	for _, shift := range []time.Duration{-24 * time.Hour, 0, 24 * time.Hour} { // every UTC offset is within this range
		_, offset := wallTime.Add(shift).In(location).Zone()
		instant := wallTime.Add(-time.Duration(offset) * time.Second).In(location)
		if _, actualOffset := instant.Zone(); actualOffset == offset && !slices.ContainsFunc(instants, instant.Equal) {
			instants = append(instants, instant)
		}
	}
	switch len(instants) {
	case 0:
		return time.Time{}, fmt.Errorf("%s does not exist in %s, because a UTC offset change skips it", wallTime.Format(time.DateTime), zoneName)
	case 1:
		return instants[0], nil
	}
	return time.Time{}, fmt.Errorf("%s occurs twice in %s, because a UTC offset change repeats it: write %s or %s",
		wallTime.Format(time.DateTime), zoneName, instants[0].Format(time.RFC3339Nano), instants[1].Format(time.RFC3339Nano))
}
