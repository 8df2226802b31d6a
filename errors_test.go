package delayq

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestUnconfirmedErrorMatchesItsKindAndItsCause(t *testing.T) {
	err := &UnconfirmedError{Indexes: []int{1, 4}, Cause: context.DeadlineExceeded}
	require.ErrorIs(t, err, ErrUnconfirmed)
	require.ErrorIs(t, err, context.DeadlineExceeded)
	require.NotErrorIs(t, err, ErrInvalid)
	require.EqualError(t, err, "delayq: not confirmed by the broker (2 unconfirmed): context deadline exceeded")
}
