package backend_test

import (
	"maps"
	"slices"
)

// keyValue is a key's live message: its body and its due time in Unix nanoseconds.
// The zero value means that the key is not live.
type keyValue struct {
	body string
	due  int64
}

func (v keyValue) isLive() bool { return v != keyValue{} }

// keyUpdate is the effect of one operation on a key.
type keyUpdate func(keyValue) keyValue

// keySpec is the sequential specification of one key. An operation whose process was
// killed may or may not take effect, so it tracks every value that the key can have.
type keySpec struct {
	states map[specState]bool
	// unconfirmed is the operation that a killed process started. A run has at most one.
	unconfirmed keyUpdate
}

type specState struct {
	value keyValue
	// isPending means that keySpec.unconfirmed can still take effect.
	isPending bool
}

func newKeySpec() *keySpec { return &keySpec{states: map[specState]bool{{}: true}} }

// transformStates replaces each state by the results of transform, and then adds
// the states in which the unconfirmed operation has taken effect.
func (s *keySpec) transformStates(transform func(specState) []specState) {
	next := map[specState]bool{}
	for state := range s.states {
		for _, result := range transform(state) {
			if next[result] = true; result.isPending {
				next[specState{value: s.unconfirmed(result.value)}] = true
			}
		}
	}
	s.states = next
}

// applyConfirmed applies an operation that returned nil. isOverwrite means that no earlier operation can follow it.
func (s *keySpec) applyConfirmed(update keyUpdate, isOverwrite bool) {
	s.transformStates(func(state specState) []specState {
		return []specState{{update(state.value), state.isPending && !isOverwrite}}
	})
}

// applyUnconfirmed applies an operation whose process was killed. canCommitLater
// means that it publishes a message, which a consumer commits when it is due.
func (s *keySpec) applyUnconfirmed(update keyUpdate, canCommitLater bool) {
	s.unconfirmed = update
	s.transformStates(func(state specState) []specState {
		return []specState{{state.value, canCommitLater}, {value: update(state.value)}}
	})
}

// observe keeps the states that agree with an observation. If there are none, it
// returns false and the values that were possible.
func (s *keySpec) observe(agrees func(keyValue) bool) (possible []specState, ok bool) {
	possible = slices.Collect(maps.Keys(s.states))
	s.transformStates(func(state specState) []specState {
		if !agrees(state.value) {
			return nil
		}
		return []specState{state}
	})
	return possible, len(s.states) > 0
}

func removeValue(keyValue) keyValue { return keyValue{} }

// newMoveUpdate returns the effect of a reschedule or a retry, which never creates a message.
func newMoveUpdate(due int64) keyUpdate {
	return func(v keyValue) keyValue {
		if v.isLive() {
			v.due = due
		}
		return v
	}
}

func newScheduleUpdate(value keyValue, ifAbsent bool) keyUpdate {
	return func(v keyValue) keyValue {
		if ifAbsent && v.isLive() {
			return v
		}
		return value
	}
}
