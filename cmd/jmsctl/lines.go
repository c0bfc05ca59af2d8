package main

import (
	"bufio"
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

const maxLineMiB = 256

var errInterrupted = errors.New("interrupted")

// eachLine calls f with each line of in that is not blank, until f fails or ctx
// ends. An error names the line, and every line before that one was done.
func eachLine(ctx context.Context, in io.Reader, f func(line []byte) error) error {
	// A read of standard input cannot be cancelled, so it happens behind a pipe
	// that can. If ctx ends first, that read lasts until the process exits.
	r, w := io.Pipe()
	defer r.Close()
	go func() {
		_, err := io.Copy(w, in)
		w.CloseWithError(err)
	}()
	defer context.AfterFunc(ctx, func() { w.CloseWithError(errInterrupted) })()

	lines := bufio.NewScanner(transform.NewReader(r, unicode.BOMOverride(transform.Nop)))
	lines.Buffer(nil, maxLineMiB<<20)
	for number := 1; ; number++ {
		more := lines.Scan()
		err := lines.Err()
		switch line := bytes.TrimSpace(lines.Bytes()); {
		case ctx.Err() != nil:
			err = errInterrupted
		case errors.Is(err, bufio.ErrTooLong):
			err = fmt.Errorf("longer than %d MiB", maxLineMiB)
		case err == nil && !more:
			return nil
		case err == nil && len(line) > 0:
			err = f(line)
		}
		if err != nil {
			return fmt.Errorf("line %d: %w", number, err)
		}
	}
}
