package managed

import (
	"cmp"
	"slices"

	"github.com/polyjms/polyjms/internal/kafkawire"
)

const (
	cacheBytes   = 4 << 20
	cacheFetches = 256

	// What a record and a header take in memory beside their bytes, roughly.
	recordOverhead = 112
	headerOverhead = 40
)

// A cache keeps the records of the latest fetches. The zero value is empty.
type cache struct {
	fetches []cached // oldest first
	bytes   int
}

type cached struct {
	records []kafkawire.Record
	bytes   int
}

func (c *cache) add(records []kafkawire.Record) {
	if len(records) == 0 {
		return
	}
	entry := cached{records: records}
	for i := range records {
		entry.bytes += records[i].Size() + recordOverhead + headerOverhead*len(records[i].Headers)
	}
	c.fetches = append(c.fetches, entry)
	c.bytes += entry.bytes
	for len(c.fetches) > cacheFetches || c.bytes > cacheBytes && len(c.fetches) > 1 {
		c.bytes -= c.fetches[0].bytes
		c.fetches[0] = cached{}
		c.fetches = c.fetches[1:]
	}
}

func (c *cache) get(offset int64) (kafkawire.Record, bool) {
	for _, entry := range slices.Backward(c.fetches) {
		if entry.records[0].Offset > offset {
			continue
		}
		if r, found := find(entry.records, offset); found {
			return r, true
		}
	}
	return kafkawire.Record{}, false
}

func find(records []kafkawire.Record, offset int64) (kafkawire.Record, bool) {
	i, found := slices.BinarySearchFunc(records, offset, func(r kafkawire.Record, offset int64) int { return cmp.Compare(r.Offset, offset) })
	if !found {
		return kafkawire.Record{}, false
	}
	return records[i], true
}
