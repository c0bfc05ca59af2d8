package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/polyjms/polyjms/conformance"
)

// A backendVerdict begins the result of a mode that judges a backend as a whole.
type backendVerdict struct {
	Backend string              `json:"backend"`
	Verdict conformance.Verdict `json:"verdict"`
	Detail  string              `json:"detail"`
}

func (v *backendVerdict) verdict() *backendVerdict { return v }

// A backendResult embeds a backendVerdict, and is a line of --json.
type backendResult interface {
	verdict() *backendVerdict
	// lines gives the text that comes before the verdict, not yet escaped.
	lines() []string
}

// judgeEach checks one backend after another, and prints each result as it comes.
func (f *conformFlags) judgeEach(cmd *cobra.Command, backends []conformance.Backend, check func(conformance.Backend) backendResult) error {
	failed := 0
	for _, b := range backends {
		r := check(b)
		switch err := f.printResult(cmd.OutOrStdout(), r); {
		case err != nil:
			return err
		case cmd.Context().Err() != nil:
			return errors.New("interrupted")
		case r.verdict().Verdict == conformance.Fail:
			failed++
		}
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d backends failed", failed, len(backends))
	}
	return nil
}

func (f *conformFlags) printResult(w io.Writer, r backendResult) error {
	if f.json {
		return json.NewEncoder(w).Encode(r)
	}
	_, err := io.WriteString(w, resultText(r))
	return err
}

func resultText(r backendResult) string {
	v := r.verdict()
	var text strings.Builder
	for _, line := range append(r.lines(), fmt.Sprintf("%s: %s: %s", v.Backend, v.Verdict, v.Detail)) {
		text.WriteString(escape(line) + "\n")
	}
	return text.String()
}
