package driver

import (
	"fmt"
	"math"
)

// A Native is a delivered message in the form that its broker held it. Each driver has a
// type of its own for this, which does no work until it is asked. It is immutable, and safe
// for concurrent use.
type Native interface {
	// Own reports that polyjms wrote the message, and that encoding its JMS view again
	// loses nothing. Package jms then sends it on with no [Message.Received].
	Own() bool

	// Size estimates the bytes that the form keeps alive besides those of the JMS view.
	// It is cheap, and always gives the same answer.
	Size() int

	// Metadata describes the form, in enough detail for the driver to rebuild it from that
	// and the body. The result may share the form's memory: see [Message.Metadata].
	Metadata() Metadata
}

// DataIndependent is an optional interface of a [Native]. It saves a copy of each received body:
// see [Delivery.Exclusive].
type DataIndependent interface {
	// DataIndependent reports that the form holds nothing, such as a content encoding or the
	// encoded body, that a change to the Data of the body would make false.
	DataIndependent() bool
}

// DataIndependent reports whether m has a native form that is [DataIndependent]. The
// application may then be changing m.Body.Data, so whoever has m as a [Message.Received]
// must not read those bytes.
func (m *Message) DataIndependent() bool {
	n, ok := m.Native.(DataIndependent)
	return ok && n.DataIndependent()
}

// Metadata returns a copy of what m.Native describes, which the caller may change. It is
// zero if m has no native form.
func (m *Message) Metadata() Metadata {
	if m.Native == nil {
		return Metadata{}
	}
	md := m.Native.Metadata()
	md.Own = m.Native.Own()
	md, _ = md.clone(math.MaxInt) // A value that a driver should not give is reported when it is saved.
	return md
}

// Restore returns a native form that is a copy of md, for a message that was saved. It fails
// with [ErrFormat] for a value that no [Header] can have.
func Restore(md Metadata) (Native, error) {
	md, err := md.clone(maxNesting)
	if err != nil {
		return nil, err
	}
	size := len(md.Key) + len(md.Raw) + headerSize(md.Headers) + headerSize(md.Fields)
	return &restored{md, size}, nil
}

type restored struct {
	md   Metadata
	size int
}

func (r *restored) Own() bool          { return r.md.Own }
func (r *restored) Size() int          { return r.size }
func (r *restored) Metadata() Metadata { return r.md }

// Original is for the encoder of a driver whose native form is N. It returns the message
// that m was received as, with its form, if that came from this kind of driver. For any other
// message it returns nil: see [Message.Portable].
//
// If m has restored metadata of the given protocol, rebuild gets that and the body that it
// describes, and must change neither. It returns what the driver's decoder would deliver for
// them. The metadata may have been edited or damaged: Original reports an error of
// rebuild as [ErrFormat].
func Original[N Native](m *Message, protocol string, rebuild func(Metadata, Body) (*Message, error)) (was *Message, form N, err error) {
	if was = m.Received; was == nil {
		return nil, form, nil
	}
	if r, ok := was.Native.(*restored); ok && r.md.Protocol == protocol {
		if was, err = rebuild(r.md, was.Body); err == nil {
			err = checkRebuilt(&r.md, was.Native.Metadata())
		}
		if err != nil {
			return nil, form, fmt.Errorf("%w: the restored metadata is not that of a %s message (correct it, or send the message without it): %w", ErrFormat, protocol, err)
		}
	}
	form, ok := was.Native.(N)
	if !ok {
		return nil, form, nil
	}
	return was, form, nil
}

// checkRebuilt refuses an edit that would have no effect, since the driver reads that field
// from the headers or from Raw.
func checkRebuilt(given *Metadata, rebuilt Metadata) error {
	switch {
	case given.ContentType != rebuilt.ContentType:
		return fmt.Errorf("its content type is %.60q, and the rest of it says %.60q", given.ContentType, rebuilt.ContentType)
	case given.ContentEncoding != rebuilt.ContentEncoding:
		return fmt.Errorf("its content encoding is %.60q, and the rest of it says %.60q", given.ContentEncoding, rebuilt.ContentEncoding)
	}
	return nil
}
