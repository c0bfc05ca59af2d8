package selector

import (
	"fmt"
	"strings"
	"testing"

	"github.com/polyjms/polyjms/jms/driver"
)

const typical = "JMSType = 'car' AND color = 'blue' AND weight > 2500"

func BenchmarkMatch(b *testing.B) {
	m := &driver.Message{Type: "car", Properties: props{"color": "blue", "weight": int32(3000), "id": "eu-order-999"}}
	for _, c := range []struct{ name, text string }{
		{"typical", typical},
		{"like", "id LIKE 'eu-%o_der%9'"},
		{"in1000", "id IN (" + generated(1000, "'eu-order-%d'", ",") + ")"},
		{"or1000", generated(1000, "id = 'eu-order-%d'", " OR ")},
	} {
		b.Run(c.name, func(b *testing.B) {
			s := mustCompile(b, c.text)
			b.ReportAllocs()
			for b.Loop() {
				if !s.Match(m) {
					b.Fatal("no match")
				}
			}
		})
	}
}

// BenchmarkLikeWorstCase should give the same throughput at every size.
func BenchmarkLikeWorstCase(b *testing.B) {
	s := mustCompile(b, "s LIKE '%"+strings.Repeat("a_", MaxLikeSegment/2-1)+"ab%'")
	for _, size := range []int{1 << 12, 1 << 16, 1 << 20} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			m := &driver.Message{Properties: props{"s": strings.Repeat("a", size)}}
			b.SetBytes(int64(size))
			for b.Loop() {
				s.Match(m)
			}
		})
	}
}

func BenchmarkCompile(b *testing.B) {
	b.ReportAllocs()
	for b.Loop() {
		mustCompile(b, typical)
	}
}
