package main

import (
	"regexp"
	"strconv"
	"strings"

	"github.com/polyjms/polyjms/jms/driver"
)

// redact gives a URL argument, ours or a Java client's, with no password in it.
func redact(arg string) string {
	if !isJavaURL(arg) {
		return driver.Redact(arg)
	}
	if b, err := resolveBroker(arg); err == nil {
		return b.name
	}
	return "(Java URL)"
}

// secretURL matches, to the end of an argument, a URL that may hold a password.
var secretURL = regexp.MustCompile(`(?s)[A-Za-z][A-Za-z0-9+.-]*://.*[@?].*`)

// hidePasswords redacts the URLs among args wherever text repeats them, as an
// error does when a URL stands in the place of another argument.
func hidePasswords(text string, args []string) string {
	for _, arg := range args {
		if url := secretURL.FindString(arg); url != "" {
			quoted, redacted := strconv.Quote(url), redact(url)
			text = strings.NewReplacer(url, redacted, quoted[1:len(quoted)-1], redacted).Replace(text)
		}
	}
	return text
}
