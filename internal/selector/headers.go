package selector

import (
	"cmp"

	"github.com/polyjms/polyjms/jms/driver"
)

// headers has the names that read a field of the message, not a property.
var headers = map[string]operand{
	"JMSMessageID":     func(m *driver.Message) value { return textHeader(m.ID) },
	"JMSCorrelationID": func(m *driver.Message) value { return textHeader(m.CorrelationID) },
	"JMSType":          func(m *driver.Message) value { return textHeader(m.Type) },
	"JMSXGroupID":      func(m *driver.Message) value { return textHeader(m.GroupID) },
	"JMSPriority":      func(m *driver.Message) value { return integer(intKind, int64(m.Priority)) },
	"JMSTimestamp":     func(m *driver.Message) value { return integer(longKind, m.Timestamp) },
	"JMSExpiration":    func(m *driver.Message) value { return integer(longKind, m.Expiration) },
	"JMSDeliveryTime": func(m *driver.Message) value {
		return integer(longKind, cmp.Or(m.DeliveryTime, m.Timestamp)) // with no delay, it is the time of the send
	},
	"JMSDeliveryMode": func(m *driver.Message) value {
		if m.Persistent {
			return textHeader("PERSISTENT")
		}
		return textHeader("NON_PERSISTENT")
	},
}

// textHeader takes an empty header as absent.
func textHeader(s string) value {
	if s == "" {
		return value{}
	}
	return value{kind: stringKind, s: s}
}
