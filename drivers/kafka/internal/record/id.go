package record

import (
	"encoding/binary"
	"hash/crc32"
	"strconv"

	"github.com/polyjms/polyjms/drivers/kafka/internal/client"
)

// idTopicLength keeps an id within the 255 bytes that other brokers allow for one.
const idTopicLength = 160

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// derivedID gives a record without an id the same one at every reading, as in
// "ID:orders:3:120:1767225600000:9f3a11c2". Applications store it, so its form is frozen.
//
// The topic, partition and offset are not enough: a topic that is truncated or made
// anew uses them again, as does another cluster. The timestamp and a checksum of the
// content tell such records apart.
func derivedID(topic string, r *client.Record) string {
	sum := checksum(0).addName(topic).add(r.Key).add(r.Value)
	for _, h := range r.Headers {
		sum = sum.addName(h.Key).add(h.Value)
	}
	id := append(make([]byte, 0, 255), "ID:"...)
	id = append(id, topic[:min(len(topic), idTopicLength)]...)
	for _, n := range [...]int64{int64(r.Partition), r.Offset, r.Timestamp} {
		id = strconv.AppendInt(append(id, ':'), n, 10)
	}
	return string(strconv.AppendUint(append(id, ':'), uint64(sum), 16))
}

// A checksum is the CRC-32C of some fields, each after its length as a varint.
type checksum uint32

func (c checksum) add(b []byte) checksum {
	return checksum(crc32.Update(uint32(c.addLength(len(b))), castagnoli, b))
}

func (c checksum) addName(name string) checksum { return addBytewise(c.addLength(len(name)), name) }

func (c checksum) addLength(n int) checksum {
	var buf [binary.MaxVarintLen64]byte
	return addBytewise(c, binary.AppendUvarint(buf[:0], uint64(n)))
}

// addBytewise is [crc32.Update] for a few bytes, which that would move to the heap.
func addBytewise[S string | []byte](c checksum, s S) checksum {
	sum := ^uint32(c)
	for i := range len(s) {
		sum = castagnoli[byte(sum)^s[i]] ^ sum>>8
	}
	return checksum(^sum)
}
