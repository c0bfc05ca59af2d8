package bridge

import "github.com/polyjms/polyjms/jms"

// sizeOf estimates the bytes of a message's body and properties.
func sizeOf(m *jms.Message) (n int) {
	for name, v := range m.Properties {
		n += len(name) + sizeOfValue(v)
	}
	switch b := m.Body.(type) {
	case jms.Text:
		n += len(b)
	case jms.Bytes:
		n += len(b)
	case jms.Object:
		n += len(b.Data)
	case jms.Map:
		for name, v := range b {
			n += len(name) + sizeOfValue(v)
		}
	case jms.Stream:
		for _, v := range b {
			n += sizeOfValue(v)
		}
	}
	return n
}

func sizeOfValue(v any) int {
	switch v := v.(type) {
	case string:
		return len(v)
	case []byte:
		return len(v)
	}
	return 8
}
