// Package zone loads time zones, also on a host that has no zone database.
package zone

import (
	"fmt"
	"io/fs"
	"strings"
	"sync"
	"time"
	_ "time/tzdata" // the fallback of time.LoadLocation
)

// locations caches LoadLocation by name, because time.LoadLocation reads a file on every call.
var locations sync.Map

// LoadLocation is time.LoadLocation for the names that every host has.
func LoadLocation(name string) (*time.Location, error) {
	cached, _ := locations.Load(name)
	if location, ok := cached.(*time.Location); ok {
		return location, nil
	}
	// The database also has some abbreviations, with unexpected rules: EST has no daylight saving time, and CET has.
	isAbbreviation := name == strings.ToUpper(name) && name != "UTC" && name != "GMT"
	// A host's directory also resolves names such as "localtime" and "Asia//Shanghai".
	if !isAbbreviation && fs.ValidPath(name) && name[0] >= 'A' && name[0] <= 'Z' {
		if location, err := time.LoadLocation(name); err == nil {
			locations.Store(name, location)
			return location, nil
		}
	}
	return nil, fmt.Errorf("%.40q is not an IANA time zone name such as Asia/Shanghai: names are case-sensitive, and abbreviations are not accepted", name)
}
