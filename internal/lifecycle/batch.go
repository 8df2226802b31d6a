package lifecycle

import "github.com/delayq/delayq"

// BatchWinners maps each key of a batch to the index of the operation that takes effect.
type BatchWinners map[string]int

// SelectBatchWinners applies the rule that the last operation on a key wins.
// getKey returns the key of the operation at an index, or "" for none.
func SelectBatchWinners(count int, getKey func(index int) string) BatchWinners {
	var winners BatchWinners
	for i := range count {
		if key := getKey(i); key != "" {
			if winners == nil {
				winners = BatchWinners{}
			}
			winners[key] = i
		}
	}
	return winners
}

// GetWinner returns the index of the operation that takes effect in place of the
// one at index, which has the given key. An operation with no key is its own winner.
func (w BatchWinners) GetWinner(index int, key string) int {
	if key == "" {
		return index
	}
	return w[key]
}

// SelectMessageWinners is SelectBatchWinners for a Schedule. A message with IfAbsent
// yields to an earlier one with its key, as it would in a call of its own.
func SelectMessageWinners(msgs []delayq.Message) BatchWinners {
	var winners BatchWinners
	for i := range msgs {
		if _, found := winners[msgs[i].Key]; msgs[i].Key != "" && (!found || !msgs[i].IfAbsent) {
			if winners == nil {
				winners = BatchWinners{}
			}
			winners[msgs[i].Key] = i
		}
	}
	return winners
}
