package keystream

import (
	"math"
	"time"

	"github.com/delayq/delayq/internal/amqp/control"
	"github.com/delayq/delayq/internal/amqp/keyindex"
	"github.com/delayq/delayq/internal/amqp/topology"
	"github.com/delayq/delayq/internal/amqp/transport"
	"github.com/delayq/delayq/internal/amqp/wire"
)

// CountLiveTokens reads the key stream once, for a caller that has no handle. It writes nothing.
func CountLiveTokens(conn transport.Conn, names topology.Names) (int, error) {
	const pageSize = 256
	log := control.NewLog(names, control.NewState(), nil)
	if err := log.Refresh(conn); err != nil && !topology.IsStreamUnavailable(err) {
		return 0, err
	}
	snapshot, replica := log.GetCursor(compactionTask), keyindex.NewReplica()
	page, err := transport.ReadStream(conn, names.Keys, max(snapshot.Offset-1, 0), pageSize)
	if err == nil && snapshot.Offset > 0 && (len(page) == 0 || !wire.NewCursorAfter(transport.GetStreamOffset(&page[0]), page[0].Body).IsSamePosition(snapshot)) {
		page, err = transport.ReadStream(conn, names.Keys, 0, pageSize) // the stream has been recreated
	}
	for err == nil && len(page) > 0 {
		var offset int64
		for i := range page {
			offset = transport.GetStreamOffset(&page[i])
			_, _ = replica.ApplyMessage(offset, page[i].Body, time.Now().UnixNano()) // every reader skips what it cannot decode
		}
		page, err = transport.ReadStream(conn, names.Keys, offset+1, pageSize)
	}
	live, _ := replica.Count(math.MinInt64)
	return live.Waiting + live.Due, err
}
