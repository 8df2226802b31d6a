package topology

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestObjectNamesAreASCIIAndDistinct(t *testing.T) {
	for owner, expected := range map[string]string{"a b/c": "a b/c", "订": "%E8%AE%A2", "%E8%AE%A2": "%25E8%25AE%25A2"} {
		assert.Equal(t, "delayq1.ready."+expected, FormatObjectName("ready", owner))
	}
	long := strings.Repeat("订", 66)
	assert.Regexp(t, `^(%E8%AE%A2){17}%E8%AE%%~[0-9a-f]{32}$`, escapeName(long))
	assert.NotEqual(t, escapeName(long+"a"), escapeName(long+"b"))
}
