package kafkawire

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"github.com/segmentio/kafka-go/compress"

	"github.com/polyjms/polyjms/jms/driver"
)

// Places in a record batch of format 2.
const (
	lengthAt        = 8
	lengthEnd       = 12
	magicAt         = 16
	checksumAt      = 17
	attributesAt    = 21
	batchHeaderSize = 61
	smallestRecord  = 7
)

// The attributes of a batch.
const (
	codecMask        = 0x07
	logAppendTimeBit = 0x08
	transactionalBit = 0x10
	controlBit       = 0x20
)

const (
	// batchLimit is the size at which a batch is closed: a little less than a stock
	// topic accepts.
	batchLimit = 1_000_000
	// inflatedLimit bounds what one compressed batch may grow to.
	inflatedLimit = 256 << 20
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// A batch is a record batch whose records are still encoded.
type batch struct {
	first, last         int64 // offsets; compaction may have removed either record
	firstTime, lastTime int64
	producer            int64
	attributes          int16
	count               int32
	payload             []byte
}

func parseBatch(b []byte) (batch, error) {
	if b[magicAt] != 2 {
		return batch{}, fmt.Errorf("%w: record format %d, from before Kafka 0.11", driver.ErrNotSupported, b[magicAt])
	}
	if len(b) < batchHeaderSize || binary.BigEndian.Uint32(b[checksumAt:]) != crc32.Checksum(b[attributesAt:], castagnoli) {
		return batch{}, errors.New("the checksum is wrong")
	}
	r := reader{b: b[attributesAt:]}
	h := batch{first: int64(binary.BigEndian.Uint64(b)), attributes: r.int16()}
	h.last = h.first + int64(r.int32())
	h.firstTime, h.lastTime, h.producer = r.int64(), r.int64(), r.int64()
	r.take(6) // epoch and sequence
	h.count, h.payload = r.int32(), r.b
	return h, nil
}

// appendRecords decodes the records of h from an offset onward.
func (h batch) appendRecords(records []Record, from int64) ([]Record, error) {
	payload, err := h.inflate()
	if err != nil {
		return nil, err
	}
	all := reader{b: payload}
	count := all.count(int64(h.count))
	records = slices.Grow(records, min(count, len(payload)/smallestRecord))
	var spare, last []Header // the records of a batch are alike, so their headers share memory
	for left := count; left > 0; left-- {
		r := reader{b: all.varBytes()}
		r.take(1) // attributes
		record := Record{Timestamp: h.firstTime + r.varint(), Offset: h.first + r.varint(), Key: r.varBytes(), Value: r.varBytes()}
		if h.attributes&transactionalBit != 0 {
			record.Txn = Txn{h.producer, InTxn}
		}
		if h.attributes&logAppendTimeBit != 0 {
			record.Timestamp = h.lastTime
		}
		if n := r.count(r.varint()); n > 0 && record.Offset >= from {
			if len(spare) < n {
				spare = make([]Header, max(n, min(left, 256/n)*n))
			}
			record.Headers, spare = spare[:n:n], spare[n:]
			r.headers(record.Headers, last)
			last = record.Headers
		}
		if r.err != nil {
			return nil, r.err
		}
		if record.Offset >= from {
			records = append(records, record)
		}
	}
	return records, all.err
}

// headers fills into, with the names of like where they are the same.
func (r *reader) headers(into, like []Header) {
	for i := range into {
		if name := r.varBytes(); i < len(like) && like[i].Key == string(name) {
			into[i].Key = like[i].Key
		} else {
			into[i].Key = string(name)
		}
		into[i].Value = r.varBytes()
	}
}

func (h batch) inflate() ([]byte, error) {
	kind := compress.Compression(h.attributes & codecMask)
	if kind == compress.None || h.count == 0 {
		return h.payload, nil
	}
	codec := kind.Codec()
	if codec == nil {
		return nil, fmt.Errorf("%w: compression codec %d", driver.ErrNotSupported, kind)
	}
	r := codec.NewReader(bytes.NewReader(h.payload))
	defer r.Close()
	payload, err := io.ReadAll(io.LimitReader(r, inflatedLimit+1))
	if len(payload) > inflatedLimit {
		return nil, fmt.Errorf("%w: it inflates to more than %d MiB", driver.ErrTooLarge, inflatedLimit>>20)
	}
	return payload, about(err, "inflate %v", kind)
}

// marker reads a control batch, whose key is a version and a type. The part is
// NoTxn if compaction has emptied the batch, or it is of another type.
func (h batch) marker() (Record, error) {
	records, err := h.appendRecords(nil, h.first)
	if len(records) == 0 || len(records[0].Key) < 4 {
		return Record{}, err
	}
	marker := Record{Offset: records[0].Offset, Timestamp: records[0].Timestamp}
	switch binary.BigEndian.Uint16(records[0].Key[2:]) {
	case 0:
		marker.Txn = Txn{h.producer, TxnAbort}
	case 1:
		marker.Txn = Txn{h.producer, TxnCommit}
	}
	return marker, nil
}

// decodeBatches reads the whole batches in b, which may end in part of one. It
// leaves out records below from and the aborted transactions, and
// gives the offset after the last batch that it read, also with an error.
func decodeBatches(b []byte, from int64, level Isolation, aborted []abortedTxn) (records []Record, next int64, err error) {
	slices.SortFunc(aborted, func(a, b abortedTxn) int { return cmp.Compare(a.first, b.first) })
	aborting := map[int64]bool{}
	next = from
	for len(b) > magicAt {
		size := lengthEnd + int64(binary.BigEndian.Uint32(b[lengthAt:]))
		if size > int64(len(b)) {
			break
		}
		h, err := parseBatch(b[:max(size, magicAt+1)])
		for err == nil && len(aborted) > 0 && aborted[0].first <= h.last {
			aborting[aborted[0].producer] = true
			aborted = aborted[1:]
		}
		more := records
		switch {
		case err != nil:
		case h.attributes&controlBit != 0:
			var marker Record
			if marker, err = h.marker(); marker.Txn.Part == TxnAbort {
				delete(aborting, h.producer)
			}
			if level == ReadUncommitted && marker.Txn.Part != NoTxn && marker.Offset >= next {
				more = append(records, marker)
			}
		case h.attributes&transactionalBit == 0 || !aborting[h.producer]:
			more, err = h.appendRecords(records, next)
		}
		if err != nil {
			return records, next, fmt.Errorf("the record batch at offset %d cannot be read: %w", next, err)
		}
		records, next, b = more, max(next, h.last+1), b[size:]
	}
	return records, next, nil
}
