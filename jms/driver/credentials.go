package driver

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/polyjms/polyjms/internal/ctxtime"
)

// Credentials are a login: a user with a password, or with a token.
type Credentials struct {
	User, Secret string

	// Expiry is when the Secret stops being valid, or zero for never.
	Expiry time.Time
}

// Format implements [fmt.Formatter], and leaves the secret out.
func (c Credentials) Format(f fmt.State, _ rune) {
	_, _ = fmt.Fprintf(f, "{User:%q Expiry:%v}", c.User, c.Expiry.Round(0))
}

// LogValue implements [slog.LogValuer], and leaves the secret out.
func (c Credentials) LogValue() slog.Value {
	return slog.GroupValue(slog.String("user", c.User), slog.Time("expiry", c.Expiry))
}

// MarshalJSON implements [json.Marshaler], and leaves the secret out. A JSON logger calls it
// for credentials inside another value.
func (c Credentials) MarshalJSON() ([]byte, error) {
	return json.Marshal(struct {
		User   string
		Expiry time.Time
	}{c.User, c.Expiry})
}

// These time the calls of the application's function, since a secret store announces neither
// a new secret nor its own recovery.
const (
	// A shorter pause after a failure loads a store that is in trouble. A longer one uses up
	// the time that a token has left.
	loginDelay    = 50 * time.Millisecond
	loginMaxDelay = 2 * time.Second

	// askTimeout ends a call that hangs, so that the next can be made.
	askTimeout = 10 * time.Second

	// minRenewDelay ends the halving of a token's remaining life. Once that life is over,
	// the function is asked every expiredRenewDelay.
	minRenewDelay     = 100 * time.Millisecond
	expiredRenewDelay = time.Second
)

// Login returns the credentials for a new socket: User and Password, or else those of the
// application's function. While that fails, Login warns the application once and asks again,
// for as long as ctx lasts. Its error matches [ErrCredentialsUnavailable] and the context's
// error, and no other error of this package. Pass it on as that of a network failure.
func (o Options) Login(ctx context.Context) (Credentials, error) {
	if o.Credentials == nil {
		return Credentials{User: o.User, Secret: o.Password}, nil
	}
	var failure error
	for delay := loginDelay; ; delay = min(2*delay, loginMaxDelay) {
		c, err := o.ask(ctx)
		switch {
		case err == nil:
			return c, nil
		case failure == nil && ctx.Err() == nil:
			o.warn(fmt.Errorf("%w: the credentials function failed, and is asked again: %w", ErrCredentialsUnavailable, functionError{err}))
			failure = err
		case failure == nil || ctx.Err() == nil: // The end of ctx does not hide an earlier cause.
			failure = err
		}
		if !ctxtime.Sleep(ctx, delay-rand.N(delay/2)) {
			return Credentials{}, fmt.Errorf("%w: the credentials function failed: %w (%w)", ErrCredentialsUnavailable, functionError{failure}, ctx.Err())
		}
	}
}

func (o Options) ask(ctx context.Context) (Credentials, error) {
	ctx, cancel := context.WithTimeout(ctx, askTimeout)
	defer cancel()
	c, err := o.Credentials(ctx)
	if err == nil && c.Secret == "" { // as from a file that is being rewritten; it must not become an anonymous login
		err = errors.New("it returned an empty Secret")
	}
	return c, err
}

// A functionError is an error of the application's function. It hides this package's errors,
// which would say that the broker refused something.
type functionError struct{ error }

func (e functionError) As(target any) bool { return errors.As(e.error, target) }

func (e functionError) Is(target error) bool {
	return !slices.Contains(sentinels, target) && errors.Is(e.error, target)
}

// RenewIn returns how long to wait before asking for the successor of credentials that have an
// Expiry. That is half of their remaining life, so a function that caches its answer is asked
// ever more often until it gives a new one.
func (c Credentials) RenewIn() time.Duration {
	left := time.Until(c.Expiry)
	if left <= 0 {
		return expiredRenewDelay
	}
	return max(left/2, minRenewDelay)
}

// Renew keeps the login of an open socket valid. It asks the application's function as
// [Credentials.RenewIn] says, and calls apply with each new user or secret, to present it to the
// broker. If apply fails, Renew warns the application and tries again in the same way. It
// returns when ctx ends, or when the current credentials have no Expiry.
func (o Options) Renew(ctx context.Context, current Credentials, apply func(context.Context, Credentials) error) {
	warned := false
	for o.Credentials != nil && !current.Expiry.IsZero() && ctxtime.Sleep(ctx, current.RenewIn()) {
		next, err := o.Login(ctx)
		if err == nil && (next.User != current.User || next.Secret != current.Secret) {
			err = apply(ctx, next)
		}
		switch {
		case err == nil:
			current, warned = next, false
		case !warned && ctx.Err() == nil:
			o.warn(fmt.Errorf("renew the credentials of %q, which expire at %s: %w", current.User, current.Expiry.Format(time.RFC3339), err))
			warned = true
		}
	}
}

func (o Options) warn(err error) {
	if o.Notify != nil {
		o.Notify(Notice{Kind: Warning, Reason: err})
	}
}
