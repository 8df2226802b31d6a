package lease

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestListKeepsDeadlineOrderThroughRemovals(t *testing.T) {
	var list List[int]
	leases := make([]*Lease[int], 6)
	for i := range leases {
		leases[i] = &Lease[int]{Value: i}
		list.Add(leases[i], int64(10*i))
	}
	for _, i := range []int{0, 2, 5, 2} {
		list.Remove(leases[i])
	}
	assert.Equal(t, 3, list.Len())
	assert.False(t, leases[2].IsActive(0))
	assert.True(t, leases[1].IsActive(9))
	assert.False(t, leases[1].IsActive(10))

	assert.Nil(t, list.PopExpired(9))
	assert.Same(t, leases[1], list.PopExpired(10))
	assert.Equal(t, int64(30), list.NextDeadline())
	assert.Equal(t, leases[3:5], slices.Collect(list.PopAll))
	assert.Equal(t, int64(math.MaxInt64), list.NextDeadline())
}
