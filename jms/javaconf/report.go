package javaconf

import (
	"errors"
	"fmt"

	"github.com/hashicorp/go-multierror"

	"github.com/polyjms/polyjms/jms"
)

// A Report tells what became of a configuration. It holds no password.
type Report struct {
	// Dialect names the Java client whose options were read, for people.
	Dialect string `json:"dialect"`

	// Files has the files that were read, each overriding those before it. Their paths
	// begin at the named file's directory, or at the one above its config/.
	Files []string `json:"files,omitempty"`

	// URL is [Config.URL].
	URL string `json:"url"`

	// Settings has the options in the order read. If the broker's URL is refused, others may be missing.
	Settings []Setting `json:"settings"`

	// Differences says, in a sentence each, where the connection will behave
	// otherwise than Java's did, such as by another default.
	Differences []string `json:"differences"`
}

// A Setting is one option of a configuration, and what became of it.
type Setting struct {
	// Name is as the configuration spells it.
	Name string `json:"name"`

	// Value is empty if the option is refused, or if it might hold a password.
	Value string `json:"value,omitempty"`

	// Status says whether the option takes effect.
	Status Status `json:"status"`

	// Note gives the effect of an applied option, and the reason for the others.
	Note string `json:"note"`
}

// A Status is what became of an option.
type Status string

// The statuses.
const (
	// Applied says that the option takes effect, as its note describes.
	Applied Status = "applied"
	// Ignored says that the option has no effect. It may be a misspelt key.
	Ignored Status = "ignored"
	// Refused says that the option cannot be honoured, so that the configuration
	// does not dial.
	Refused Status = "refused"
)

func refusals(settings []Setting) error {
	var all *multierror.Error
	for _, s := range settings {
		if s.Status == Refused {
			all = multierror.Append(all, errors.New(s.Name+": "+s.Note))
		}
	}
	if all == nil {
		return nil
	}
	var cause error = all
	if all.Len() == 1 {
		cause = all.Errors[0]
	}
	return fmt.Errorf("javaconf: %w: %w", jms.ErrNotSupported, cause)
}
