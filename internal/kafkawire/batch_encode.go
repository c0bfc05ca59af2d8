package kafkawire

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"math/bits"
	"slices"
)

// An identity is what a broker knows a producer by.
type identity struct {
	id    int64
	epoch int16
}

// nextSequence advances a sequence number, which wraps to zero.
func nextSequence(sequence int32, records int) int32 {
	return int32((int64(sequence) + int64(records)) & math.MaxInt32)
}

// fitting counts the leading records that make a batch within limit: one at least.
func fitting(records []Record, limit int) int {
	size := batchHeaderSize
	for i := range records {
		if size += records[i].sizeInBatch(); size > limit && i > 0 {
			return i
		}
	}
	return len(records)
}

// encodeBatch may use the memory of b.
func encodeBatch(b []byte, records []Record, by identity, sequence int32, attributes uint16) []byte {
	size, first, latest := batchHeaderSize, records[0].Timestamp, records[0].Timestamp
	for i := range records {
		size += records[i].sizeInBatch()
		latest = max(latest, records[i].Timestamp)
	}
	be := binary.BigEndian
	b = append(slices.Grow(b[:0], size), make([]byte, lengthEnd)...)
	b = be.AppendUint32(b, math.MaxUint32) // no leader epoch
	b = append(b, 2, 0, 0, 0, 0)           // the format, and room for the checksum
	b = be.AppendUint16(b, attributes)
	b = be.AppendUint32(b, uint32(len(records)-1))
	b = be.AppendUint64(b, uint64(first))
	b = be.AppendUint64(b, uint64(latest))
	b = be.AppendUint64(b, uint64(by.id))
	b = be.AppendUint16(b, uint16(by.epoch))
	b = be.AppendUint32(b, uint32(sequence))
	b = be.AppendUint32(b, uint32(len(records)))
	for i := range records {
		b = appendRecord(b, &records[i], records[i].Timestamp-first, int64(i))
	}
	be.PutUint32(b[lengthAt:], uint32(len(b)-lengthEnd))
	be.PutUint32(b[checksumAt:], crc32.Checksum(b[attributesAt:], castagnoli))
	return b
}

func appendRecord(b []byte, r *Record, timeDelta, offsetDelta int64) []byte {
	size := 1 + varintSize(timeDelta) + varintSize(offsetDelta) + varBytesSize(len(r.Key)) + varBytesSize(len(r.Value)) + varintSize(int64(len(r.Headers)))
	for _, h := range r.Headers {
		size += varBytesSize(len(h.Key)) + varBytesSize(len(h.Value))
	}
	b = append(binary.AppendVarint(b, int64(size)), 0) // no attributes
	b = binary.AppendVarint(binary.AppendVarint(b, timeDelta), offsetDelta)
	b = appendVarBytes(appendVarBytes(b, r.Key), r.Value)
	b = binary.AppendVarint(b, int64(len(r.Headers)))
	for _, h := range r.Headers {
		b = append(binary.AppendVarint(b, int64(len(h.Key))), h.Key...)
		b = appendVarBytes(b, h.Value)
	}
	return b
}

func varintSize(v int64) int { return (bits.Len64(uint64(v<<1^v>>63)|1) + 6) / 7 }

// varBytesSize also holds for null, which takes one byte as the empty value does.
func varBytesSize(n int) int { return varintSize(int64(n)) + n }

func appendVarBytes(b, v []byte) []byte {
	if v == nil {
		return binary.AppendVarint(b, -1)
	}
	return append(binary.AppendVarint(b, int64(len(v))), v...)
}
