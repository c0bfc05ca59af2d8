package adapter

import (
	"errors"
	"fmt"

	"github.com/Azure/go-amqp"

	"github.com/polyjms/polyjms/drivers/amqp10/internal/wire"
	"github.com/polyjms/polyjms/jms/driver"
)

func violation(format string, args ...any) error {
	return fmt.Errorf("%w: %s", wire.ErrMalformed, fmt.Sprintf(format, args...))
}

func inDoubt(err error) error { return fmt.Errorf("%w: %w", driver.ErrInDoubt, err) }

// peerError wraps the error field of a frame as an [*amqp.Error], if it is set.
func peerError(what string, field any) error {
	e := wire.AsComposite(field)
	if e.Code != wire.Error {
		return errors.New(what)
	}
	cause := &amqp.Error{
		Condition:   amqp.ErrCond(wire.Field[wire.Symbol](e, errorCondition)),
		Description: wire.Field[string](e, errorDescription),
	}
	for _, entry := range wire.Field[wire.Map](e, errorInfo) {
		if cause.Info == nil {
			cause.Info = map[string]any{}
		}
		cause.Info[fmt.Sprint(entry.Key)] = fmt.Sprint(entry.Value)
	}
	return &brokerError{what, cause}
}

// A brokerError reads better than the [*amqp.Error] that it wraps.
type brokerError struct {
	what  string
	cause *amqp.Error
}

func (e *brokerError) Unwrap() error { return e.cause }

func (e *brokerError) Error() string {
	if e.cause.Description == "" {
		return fmt.Sprintf("%s: %s", e.what, e.cause.Condition)
	}
	return fmt.Sprintf("%s: %s (%s)", e.what, e.cause.Description, e.cause.Condition)
}
