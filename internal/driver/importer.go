package driver

import (
	"context"

	"github.com/delayq/delayq"
)

// Importer is a Driver that can store the messages of another queue. It is not part of the public API.
type Importer interface {
	// ImportMessages stores msgs in order, with their IDs, due times and attempts, and dead letters
	// with their reasons and times. The live ones must have distinct keys. It never replaces a live
	// message: keyInUse marks those that it has left out for that reason. After an error, any of
	// msgs may have been stored.
	ImportMessages(ctx context.Context, msgs []delayq.MessageInfo) (keyInUse []bool, err error)
}

// GetImporter reports whether q is a handle from NewDelayer whose driver is an Importer.
func GetImporter(q delayq.Delayer) (importer Importer, found bool) {
	if a, isAdapter := q.(*adapter); isAdapter {
		importer, found = a.driver.(Importer)
	}
	return importer, found
}
