package memory

// typeCache holds the most recent message types, so that a delivery allocates no string for its Type.
type typeCache struct {
	types     [16]string
	nextIndex int
}

// intern returns name as a string.
func (c *typeCache) intern(name []byte) string {
	for i := range c.types {
		if c.types[i] == string(name) {
			return c.types[i]
		}
	}
	text := string(name)
	c.types[c.nextIndex], c.nextIndex = text, (c.nextIndex+1)%len(c.types)
	return text
}
