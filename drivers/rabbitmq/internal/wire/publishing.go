package wire

// A Publishing is a message to send. A property with the zero value is left out.
type Publishing struct {
	ContentType   string
	Headers       Table
	DeliveryMode  uint8
	Priority      uint8
	CorrelationID string
	ReplyTo       string
	Expiration    string
	MessageID     string
	Timestamp     int64 // in Unix seconds
	Type          string
	Body          []byte
}

// A Table is a field table to send, which is cheaper to build than a map.
type Table []Field

// A Field has a bool, a signed integer or float of stated size, a string, a
// [Table], or a []any of these.
type Field struct {
	Name  string
	Value any
}

// Add appends a field, whose name must be new.
func (t *Table) Add(name string, value any) { *t = append(*t, Field{name, value}) }
