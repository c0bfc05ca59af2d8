package codec

import (
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"

	"github.com/polyjms/polyjms/drivers/amqp10/internal/wire"
)

// The prefixes that show, in the text of an id, its type on the wire.
const (
	noPrefixID = "ID:AMQP_NO_PREFIX:"
	stringID   = "ID:AMQP_STRING:"
	uuidID     = "ID:AMQP_UUID:"
	ulongID    = "ID:AMQP_ULONG:"
	binaryID   = "ID:AMQP_BINARY:"
)

// wireID gives the value for the text of an id: nil for none, the type that its
// prefix names, or else the text as it is.
func wireID(text string) any {
	if text == "" {
		return nil
	}
	if !strings.HasPrefix(text, "ID:AMQP_") {
		return text
	}
	prefix, rest, _ := strings.Cut(text[len("ID:"):], ":")
	var v any
	switch "ID:" + prefix + ":" {
	case noPrefixID, stringID:
		v = rest
	case ulongID:
		v, _ = strconv.ParseUint(rest, 10, 64)
	case binaryID:
		v, _ = hex.DecodeString(rest)
	case uuidID:
		if u, ok := wire.ParseUUID(rest); ok {
			return u
		}
	}
	if v == nil || messageID(v) != text {
		return text
	}
	return v
}

// appendID writes the value of wireID, and spares plain text an allocation.
func appendID(b []byte, text string) []byte {
	if text != "" && !strings.HasPrefix(text, "ID:AMQP_") {
		return wire.AppendString(b, text)
	}
	return wire.Append(b, wireID(text))
}

// messageID gives the text of a message id, which begins with "ID:" unless there is none.
func messageID(v any) string {
	if s, ok := wire.Text(v); ok && s != "" && !strings.HasPrefix(s, "ID:") {
		return noPrefixID + valid(s)
	}
	return correlationID(v)
}

func correlationID(v any) string {
	switch v := v.(type) {
	case uint64:
		return ulongID + strconv.FormatUint(v, 10)
	case wire.UUID:
		return string(v.Append(append(make([]byte, 0, 64), uuidID...)))
	case []byte:
		return fmt.Sprintf("%s%X", binaryID, v)
	}
	s, _ := wire.Text(v)
	if looksTyped(s) {
		return stringID + valid(s)
	}
	return valid(s)
}

// looksTyped reports whether wireID would not leave s as it is.
func looksTyped(s string) bool {
	for strings.HasPrefix(s, stringID) {
		s = s[len(stringID):]
	}
	if !strings.HasPrefix(s, "ID:AMQP_") {
		return false
	}
	if rest, ok := strings.CutPrefix(s, noPrefixID); ok {
		return rest != "" && !strings.HasPrefix(rest, "ID:")
	}
	_, isText := wireID(s).(string)
	return !isText
}
