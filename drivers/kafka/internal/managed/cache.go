package managed

import (
	"slices"
	"sort"

	"github.com/polyjms/polyjms/drivers/kafka/internal/client"
)

const (
	cacheBytes   = 4 << 20
	cacheFetches = 256
)

// A recordCache keeps the records of the latest fetches. The zero value is empty.
type recordCache struct {
	fetches []cachedFetch // oldest first
	bytes   int
}

type cachedFetch struct {
	records []client.Record
	frame   *client.Frame // may be nil
	bytes   int
}

// add may push out earlier fetches. With reuse, which says that nobody has any of
// their records, later responses overwrite them.
func (c *recordCache) add(got client.FetchResult, reuse bool) {
	if len(got.Records) == 0 {
		return
	}
	entry := cachedFetch{records: got.Records, frame: got.Frame, bytes: got.Memory()}
	c.fetches = append(c.fetches, entry)
	c.bytes += entry.bytes
	for len(c.fetches) > cacheFetches || c.bytes > cacheBytes && len(c.fetches) > 1 {
		if reuse {
			c.fetches[0].frame.Free()
		}
		c.bytes -= c.fetches[0].bytes
		c.fetches[0] = cachedFetch{}
		c.fetches = c.fetches[1:]
	}
}

// lastBytes gives the size of the latest fetch, or zero.
func (c *recordCache) lastBytes() int {
	if len(c.fetches) == 0 {
		return 0
	}
	return c.fetches[len(c.fetches)-1].bytes
}

// get returns nil if the record is not there.
func (c *recordCache) get(offset int64) *client.Record {
	for _, entry := range slices.Backward(c.fetches) {
		if r := find(entry.records, offset); r != nil {
			return r
		}
	}
	return nil
}

func find(records []client.Record, offset int64) *client.Record {
	n := len(records)
	if n == 0 || offset < records[0].Offset || offset > records[n-1].Offset {
		return nil
	}
	if i := offset - records[0].Offset; i < int64(n) && records[i].Offset == offset {
		return &records[i]
	}
	if r := &records[sort.Search(n, func(i int) bool { return records[i].Offset >= offset })]; r.Offset == offset {
		return r
	}
	return nil
}
