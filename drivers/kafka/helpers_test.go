package kafka_test

import (
	"strings"
	"testing"

	_ "github.com/polyjms/polyjms/drivers/kafka"
	"github.com/polyjms/polyjms/internal/brokertest"
)

// brokerURL gives the URL of the real broker, with options such as "lease=1s".
func brokerURL(t testing.TB, options ...string) string {
	url := brokertest.URL(t, "kafka")
	if len(options) == 0 {
		return url
	}
	if strings.Contains(url, "?") {
		return url + "&" + strings.Join(options, "&")
	}
	return url + "?" + strings.Join(options, "&")
}
