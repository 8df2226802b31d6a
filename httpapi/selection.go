package httpapi

import (
	"encoding/json/v2"
	"net/url"

	"github.com/delayq/delayq"
)

// selection is the dead letters that a redrive or a purge applies to.
type selection struct {
	messageFilter
	key string
	// unseenIDs holds the selected IDs, with true until a dead letter has that ID. It is nil for any ID.
	unseenIDs   map[delayq.ID]bool
	unseenCount int
}

// decodeSelection refuses an empty condition, so that a client's unset variable cannot select every dead letter.
func decodeSelection(body []byte, maxIDCount int) (s selection, err error) {
	var request struct {
		All            bool      `json:"all"`
		IDs            *[]string `json:"ids"`
		Key            *string   `json:"key"`
		KeyPrefix      *string   `json:"key_prefix"`
		Type           *string   `json:"type"`
		DueFrom        *string   `json:"due_from"`
		DueBefore      *string   `json:"due_before"`
		Reason         *string   `json:"reason"`
		ReasonContains *string   `json:"reason_contains"`
	}
	if err := decodeObject(body, &request); err != nil {
		return s, err
	}
	var fields map[string]any
	_ = json.Unmarshal(body, &fields) // decodeObject has accepted it
	for name, value := range fields {
		if value == nil {
			return s, newFieldProblem(name, "the condition is null")
		}
	}
	conditions := query{values: url.Values{}}
	for name, value := range map[string]*string{
		"key": request.Key, "key_prefix": request.KeyPrefix, "type": request.Type, "due_from": request.DueFrom,
		"due_before": request.DueBefore, "reason": request.Reason, "reason_contains": request.ReasonContains,
	} {
		if value == nil {
			continue
		}
		if *value == "" && name != "reason" {
			return s, newFieldProblem(name, "the condition is empty")
		}
		conditions.values.Set(name, *value)
	}
	switch hasCondition := len(conditions.values) > 0 || request.IDs != nil; {
	case request.All && hasCondition:
		return s, newFieldProblem("all", "excludes ids and every other condition")
	case !request.All && !hasCondition:
		return s, newFieldProblem("all", `the selection is empty: give ids, a condition such as reason, or {"all":true}`)
	}
	s.messageFilter, s.key = conditions.getMessageFilter(), conditions.values.Get("key")
	if request.IDs != nil {
		if count := len(*request.IDs); count == 0 || count > maxIDCount {
			return s, newFieldProblem("ids", "expected from 1 to %d IDs, and got %d", maxIDCount, count)
		}
		s.unseenIDs = map[delayq.ID]bool{}
		for _, text := range *request.IDs {
			id, err := parseID(text)
			conditions.recordError("ids", err)
			s.unseenIDs[id] = true
		}
		s.unseenCount = len(s.unseenIDs)
	}
	return s, conditions.err
}

// examineMessage reports whether m is selected, and records that its ID was seen.
func (s *selection) examineMessage(m *delayq.MessageInfo) bool {
	isUnseen, isListed := s.unseenIDs[m.ID]
	if isUnseen {
		s.unseenIDs[m.ID] = false
		s.unseenCount--
	}
	return (isListed || s.unseenIDs == nil) && (s.key == "" || m.Key == s.key) && s.matchesMessage(m)
}

// isExhausted reports whether every selected ID has been seen.
func (s *selection) isExhausted() bool { return s.unseenIDs != nil && s.unseenCount == 0 }
