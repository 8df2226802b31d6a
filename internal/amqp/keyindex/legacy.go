package keyindex

import "github.com/delayq/delayq/internal/amqp/wire"

// legacyOffset is the Offset of a tentative token of format 1. Its commit supersedes
// the token that it replaces, but the token itself never becomes live in this index.
const legacyOffset = -1

// applyLegacyRecords reads one message from a handle of the first release. A Commit supersedes only
// the message that was live at its Intent. A later one may have cancelled the committed token in
// the stream of format 1, or may be that token's own retry, so superseding it would lose both.
func (x *Index) applyLegacyRecords(records []wire.Record) {
	for i, r := range records {
		switch r.Kind {
		case wire.Intent:
			// A redrive is a Done and an Intent, and supersedes nothing.
			isRedrive := i > 0 && records[i-1].Kind == wire.Done && records[i-1].Key == r.Key
			if live := x.findLiveEntryByHash(r.Key); live != nil && !isRedrive && x.findTentative(r.Key, r.Token) < 0 {
				intent := wire.KeyRecord{Key: live.Key, Token: r.Token, Due: live.Due, Condition: wire.IfReplacing, Replaces: live.Token}
				x.addTentative(r.Key, &intent, Location{Offset: legacyOffset})
			}
		case wire.Commit:
			x.commitToken(r.Key, r.Token)
		case wire.Cancel:
			x.CancelKey(r.Key, r.Token)
		default:
		}
	}
}

// retargetLegacyIntents makes the key's tentative tokens of format 1 replace next, which is a
// retry or a reschedule of previous.
func (x *Index) retargetLegacyIntents(hash wire.KeyHash, previous, next wire.Token) {
	for i, t := range x.tentative[hash] {
		if t.Offset == legacyOffset && t.replaces == previous {
			x.tentative[hash][i].replaces = next
		}
	}
}
