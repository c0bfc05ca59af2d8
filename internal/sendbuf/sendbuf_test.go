package sendbuf

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestABufferSendsWhatAPlainSliceWould(t *testing.T) {
	source := rand.NewChaCha8([32]byte{1})
	random := rand.New(source)
	var b Buffer
	for range 200 {
		var want []byte
		for range random.IntN(8) {
			data := make([]byte, []int{0, 1, MinLoan - 1, MinLoan}[random.IntN(4)])
			_, _ = source.Read(data)
			switch random.IntN(3) {
			case 0:
				b.Bytes, want = append(b.Bytes, data...), append(want, data...)
			case 1:
				b.Lend(data)
				want = append(want, data...)
			default:
				b.Prepend(data)
				want = slices.Concat(data, want)
			}
		}
		var got bytes.Buffer
		if err := b.Send(&got); err != nil || b.Len() != len(want) || !bytes.Equal(got.Bytes(), want) {
			t.Fatalf("sent %d bytes of %d, with the error %v; want the %d that were added", got.Len(), b.Len(), err, len(want))
		}
		if b.Reset(2 * MinLoan); b.Len() != 0 || cap(b.Bytes) > 2*MinLoan {
			t.Fatalf("a reset left %d bytes, and space for %d", b.Len(), cap(b.Bytes))
		}
	}
}
