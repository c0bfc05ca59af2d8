package client

import (
	"bytes"
	"math/rand"
	"reflect"
	"testing"
	"testing/quick"

	"github.com/segmentio/kafka-go/protocol"
	"github.com/segmentio/kafka-go/protocol/fetch"
)

func TestFetchRequestIsEncodedAsByKafkaGo(t *testing.T) {
	random := rand.New(rand.NewSource(1))
	for range 100 {
		v, _ := quick.Value(reflect.TypeFor[fetch.Request](), random)
		req := v.Interface().(fetch.Request)
		want, err := protocol.Marshal(supportedVersions[protocol.Fetch].max, req)
		if err != nil {
			t.Fatal(err)
		}
		if got := appendFetchRequest(nil, &req); !bytes.Equal(got, want) {
			t.Fatalf("%+v:\n got %x\nwant %x", req, got, want)
		}
	}
}
