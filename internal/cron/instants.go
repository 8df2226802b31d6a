package cron

import (
	"sort"
	"time"
)

// FindNext returns the first instant after the given time, or the zero time if there is none.
// An interval counts from origin, which must not follow after.
//
// If the hour field has a wildcard or a step, an instant is any time at which the zone's clock
// matches: none in a gap, and both passes of a repeated hour. Otherwise it is the first time at
// which the clock has reached a match: the end of a gap, and the first pass of a repeated hour.
func (s Schedule) FindNext(origin, after time.Time) time.Time {
	if s.interval > 0 {
		seconds := int64(s.interval / time.Second)
		return time.Unix(after.Unix()+seconds-(after.Unix()-origin.Unix())%seconds, 0).UTC()
	}
	t := time.Unix(after.Unix(), 0).In(s.location)
	wallTime := toWallTime(t)
	if start, _ := t.ZoneBounds(); !s.followsClock && !start.IsZero() {
		wallTime = getLater(wallTime, toWallTime(start.Add(-time.Second)))
	}
	// Each iteration searches one period with a constant UTC offset, from t.
	for t.Year() <= after.Year()+searchYears {
		match := s.fields.Next(wallTime)
		if match.IsZero() {
			break
		}
		instant, end := match.Add(t.Sub(toWallTime(t))), findPeriodEnd(t)
		if end.IsZero() || instant.Before(end) {
			return getLater(instant, t).In(s.location)
		}
		if t = end; s.followsClock {
			wallTime = toWallTime(t).Add(-time.Second)
		}
	}
	return time.Time{}
}

// FindLatest returns the last instant that is not after until. first must be such an instant.
func (s Schedule) FindLatest(first, until time.Time) time.Time {
	isLatest := func(offset int) bool {
		next := s.FindNext(first, time.Unix(first.Unix()+int64(offset), 0))
		return next.IsZero() || next.After(until)
	}
	return time.Unix(first.Unix()+int64(sort.Search(int(until.Unix()-first.Unix()), isLatest)), 0)
}

// toWallTime returns the time in UTC that has the date and time of day of t.
func toWallTime(t time.Time) time.Time {
	_, offset := t.Zone()
	return t.Add(time.Duration(offset) * time.Second).UTC()
}

// findPeriodEnd returns a time after t until which its UTC offset is constant, or the zero time if it never changes.
func findPeriodEnd(t time.Time) time.Time {
	_, end := t.ZoneBounds()
	if !end.IsZero() && !end.After(t) { // ZoneBounds can end a leap year after 365 days
		return end.Add(24 * time.Hour)
	}
	return end
}

func getLater(a, b time.Time) time.Time {
	if b.After(a) {
		return b
	}
	return a
}
