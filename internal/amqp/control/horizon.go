package control

import (
	"time"

	"github.com/delayq/delayq/internal/amqp/wire"
)

// A horizon is a time by which every natively delayed message is due. AMQP cannot count those
// messages, so it tells Stats whether any can exist. It is stored as the version of a cursor,
// in Unix milliseconds, because the highest version is current and each claim repeats it.
var horizonCursors = map[bool]string{false: "native-unkeyed", true: "native-keyed"}

// NewHorizonRecord returns the record that extends the horizon of keyed or of unkeyed messages.
func NewHorizonRecord(isKeyed bool, horizon time.Time) wire.ControlRecord {
	return wire.ControlRecord{Cursors: map[string]wire.Cursor{horizonCursors[isKeyed]: {Version: horizon.UnixMilli()}}}
}

// IsBeforeHorizon reports whether a keyed or an unkeyed message can be natively delayed at now.
func (s *State) IsBeforeHorizon(isKeyed bool, now time.Time) bool {
	return now.UnixMilli() < s.GetCursor(horizonCursors[isKeyed]).Version
}
