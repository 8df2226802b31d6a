package store

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/delayq/delayq"
	"github.com/delayq/delayq/internal/driver"
)

// A page is one short read transaction, so that no reader keeps the write-ahead log from being reset.
const (
	// A caller that stops after 100 or 1,000 messages leaves few of its last page unused.
	firstPageSize, laterPageSize = 128, 896
	maxPageBytes                 = 4 << 20
	// maxScanCount is the most rows that a page examines in order of position.
	maxScanCount = 8192
	// maxSortCount is the most keys for which sorting them is preferred to that scan.
	maxSortCount = 8192
)

// candidate is a row that a page examines.
type candidate struct {
	position driver.Position
	matches  bool
}

// ListMessages returns the next page of a listing.
func (v View) ListMessages(query *driver.ListQuery) (page driver.Page) {
	pageSize := firstPageSize
	if query.PageIndex > 0 {
		pageSize = laterPageSize
	}
	candidates, isLast := v.listCandidates(query, pageSize)
	if page.IsLast = isLast; len(candidates) > 0 {
		page.Next = candidates[len(candidates)-1].position
	}
	matches := slices.DeleteFunc(candidates, func(c candidate) bool { return !c.matches })
	sequenceNumbers := make([]string, len(matches))
	for i, c := range matches {
		sequenceNumbers[i] = strconv.FormatUint(c.position.Seq, 10)
	}
	page.Messages = make([]driver.ListedMessage, 0, len(matches))
	var row messageRow
	size := 0
	// CROSS JOIN makes the array the outer loop, so the rows arrive in its order.
	v.NewQuery(`SELECT`+messageColumns+`FROM (SELECT value FROM json_each(?)) CROSS JOIN delayq_messages ON seq = value`,
		"["+strings.Join(sequenceNumbers, ",")+"]").ScanRows(func() bool {
		position := matches[len(page.Messages)].position
		page.Messages = append(page.Messages, driver.ListedMessage{MessageInfo: row.toMessageInfo(v.Now), Position: position})
		if size += len(row.header) + len(row.body); size > maxPageBytes && len(page.Messages) < len(matches) {
			page.Next, page.IsLast = position, false
			return false
		}
		return true
	}, row.listColumns()...)
	return page
}

// listCandidates returns the rows that follow query.After, in order, up to the one that is match number limit.
func (v View) listCandidates(query *driver.ListQuery, limit int) (candidates []candidate, isLast bool) {
	const columns = `SELECT due, seq, is_leased, key FROM`
	// ?2 and ?3 are the position to follow, and ?4 is the last due time.
	const inRange = `AND (due, seq) > (?2, ?3) AND due <= ?4 `
	const selectLeased, order = columns + fromLeased + whereLeased + `AND is_dead = 0 ` + inRange, `ORDER BY due, seq`
	after, lastDue := query.After, max(query.DueBefore, math.MinInt64+1)-1
	switch query.State {
	case delayq.StateWaiting:
		after = slices.MaxFunc([]driver.Position{after, {Time: v.Now + 1}}, driver.Position.Compare)
	case delayq.StateReady:
		lastDue = min(lastDue, v.Now)
	default:
	}
	args := []any{v.ID.Number, after.Time, int64(min(after.Seq, math.MaxInt64)), lastDue}

	// Every key with the prefix is below this bound, because a key has at most MaxKeyBytes.
	firstKey, keyBound := []byte(query.KeyPrefix), append([]byte(query.KeyPrefix), slices.Repeat([]byte{0xff}, delayq.MaxKeyBytes+1)...)
	var rows Query
	switch isDead := query.State == delayq.StateDead; {
	case query.Recurring && !isDead: // a live schedule is never leased
		rows = v.NewQuery(columns+fromSchedules+whereSchedule+`AND is_dead = 0 AND due = ?2 AND seq > ?3 AND due <= ?4 UNION ALL `+
			columns+fromSchedules+whereSchedule+`AND is_dead = 0 AND due > ?2 AND due <= ?4 `+order, args...)
	case query.Recurring:
		rows = v.NewQuery(columns+fromSchedules+whereSchedule+`AND is_dead = 1 AND is_leased = 0 AND seq > ?2 ORDER BY seq`, v.ID.Number, args[2])
	case isDead:
		rows = v.NewQuery(columns+fromDeadLetters+whereDeadLetter+`AND seq > ?2 ORDER BY seq`, v.ID.Number, args[2])
	case query.State == delayq.StateInFlight:
		rows = v.NewQuery(selectLeased+order, args...)
	case (!query.IncludeUnkeyed || query.KeyPrefix != "") && v.hasFewKeys(query, firstKey, keyBound):
		rows = v.NewQuery(columns+fromKeyed+whereKeyed+inRange+`AND key >= ?5 AND key < ?6 `+order, append(args, firstKey, keyBound)...)
	default:
		// A row value would not use the sequence number to seek among equal due times.
		rows = v.NewQuery(columns+fromPending+wherePending+`AND due = ?2 AND seq > ?3 AND due <= ?4 UNION ALL `+
			columns+fromPending+wherePending+`AND due > ?2 AND due <= ?4 UNION ALL `+selectLeased+order, args...)
	}
	var due, seq int64
	var isLeased bool
	var key []byte
	isLast = true
	rows.ScanRows(func() bool {
		isDead := query.State == delayq.StateDead
		c := candidate{driver.Position{Time: due, Seq: uint64(seq)}, query.Matches(string(key), getState(isDead, isLeased, due, v.Now), due)}
		if isDead {
			c.position.Time = 0
		}
		if candidates = append(candidates, c); c.matches {
			limit--
		}
		isLast = limit > 0 && len(candidates) < maxScanCount
		return isLast
	}, &due, &seq, &isLeased, &key)
	return candidates, isLast
}

// hasFewKeys reports whether a range has under maxSortCount live keys. After one false result, later pages do not count again.
func (v View) hasFewKeys(query *driver.ListQuery, first, bound []byte) bool {
	type manyKeys struct{}
	if query.DriverState == nil && v.NewQuery(`SELECT count(*) FROM (SELECT 1 FROM`+fromKeyed+whereKeyed+`AND key >= ?2 AND key < ?3 LIMIT ?4)`,
		v.ID.Number, first, bound, maxSortCount).GetInteger() == maxSortCount {
		query.DriverState = manyKeys{}
	}
	return query.DriverState == nil
}
