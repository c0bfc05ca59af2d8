package jms

import (
	"crypto/rand"
	"fmt"

	"github.com/polyjms/polyjms/jms/driver"
)

// PrepareSend does the part of a send that needs no connection, for an outbox that stores the
// result and sends it later. It checks m and the options as [Session.Send] would, stamps m
// with its headers, and returns the copy that a driver would get. The id is now fixed, and the
// delay and the time to live have begun. [PreparedMessage] turns the copy back into a message.
func PrepareSend(to Destination, m *Message, limits Limits, opts ...SendOption) (*driver.Message, error) {
	w, call := new(driver.Message), sendCall{to: to, m: m}
	limits, err := limits.withDefaults()
	if err == nil {
		err = call.config.apply(opts)
	}
	if err == nil && m == nil {
		err = errNilMessage
	}
	if err == nil {
		_, err = call.encode(w, nil, &limits, "ID:"+rand.Text())
	}
	if err != nil {
		return nil, opErrorOn("send to", to, err)
	}
	m.headers = headersOf(w)
	return w, nil
}

var errNilMessage = fmt.Errorf("%w: the message is nil", ErrFormat)

// PreparedMessage turns a result of [PrepareSend] back into a message. To deliver what was
// prepared, send it [WithOriginalHeaders], and [WithDelay] for what remains of its delay. It shares
// the bytes of w's body.
func PreparedMessage(w *driver.Message) *Message {
	m := decode(new(Message), w, 0, true)
	m.receivedProperties, m.received = w.Inherited, w.Received
	return m
}
