package backend

import (
	"context"

	"github.com/delayq/delayq"
)

// ImportMessages implements driver.Importer.
func (b *backend) ImportMessages(ctx context.Context, msgs []delayq.MessageInfo) ([]bool, error) {
	keyInUse, err := b.producer.ImportMessages(ctx, msgs)
	return keyInUse, b.connections.DescribeTimeout(err)
}
