package driver

import (
	"errors"
	"fmt"
)

// The errors that a driver wraps. Package jms exports the same values, and
// documents what each means to an application.
var (
	ErrIllegalState       = errors.New("illegal state")
	ErrInvalidDestination = errors.New("invalid destination")
	ErrInvalidSelector    = errors.New("invalid selector")
	ErrInvalidClientID    = errors.New("invalid client id")
	ErrFormat             = errors.New("bad format")
	ErrTooLarge           = errors.New("too large")
	ErrSecurity           = errors.New("not authorised")
	ErrNotSupported       = errors.New("not supported")
	ErrRolledBack         = errors.New("rolled back")
	ErrInDoubt            = errors.New("outcome in doubt")
	ErrConnectionLost     = errors.New("connection lost")
)

// ErrNotSettled promises, in an error of [Session.Settle], that the outcome never
// left for the broker. An auto-acknowledging receive then withholds the message,
// since it comes again; a false promise loses it.
var ErrNotSettled = errors.New("not settled")

// NotSettled makes err match [ErrNotSettled].
func NotSettled(err error) error { return fmt.Errorf("%w: %w", ErrNotSettled, err) }
