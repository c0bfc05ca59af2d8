package main

import (
	"bufio"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/polyjms/polyjms/jms"
)

// A confirmation is the --yes flag of a command that can destroy messages.
type confirmation struct{ yes bool }

func (c *confirmation) register(cmd *cobra.Command) {
	cmd.Flags().BoolVarP(&c.yes, "yes", "y", false, "do not ask for confirmation; required without a terminal")
}

// check fails if there is nobody to ask. It comes before the command connects.
func (c *confirmation) check(cmd *cobra.Command) error {
	if c.yes || isTerminal(cmd.InOrStdin()) && isTerminal(cmd.ErrOrStderr()) {
		return nil
	}
	return usagef("%s asks for confirmation, and there is no terminal; to go ahead without, add --yes", cmd.Name())
}

var errDeclined = errors.New("not confirmed, so nothing was changed")

// askAbout shows what d holds, and returns nil if it exists and the user agrees to the question.
func (c *confirmation) askAbout(cmd *cobra.Command, conn *jms.Conn, b brokerArg, d jms.Destination, question string) error {
	s := takeSample(cmd.Context(), conn, d, statsTimeout)
	switch {
	case s.missing() || errors.Is(s.err, errInterrupted):
		return s.err
	case c.yes:
		return nil
	}
	cmd.PrintErrln(escape(describeBroker(b, conn.Info())))
	if err := printSamples(cmd.ErrOrStderr(), s.withSubscriptions(), false); err != nil {
		return err
	}
	if s.err != nil {
		cmd.PrintErrln(escapeLines(s.err.Error()))
	}
	return ask(cmd, question)
}

func ask(cmd *cobra.Command, question string) error {
	if _, err := fmt.Fprint(cmd.ErrOrStderr(), "\n", question, " [y/N] "); err != nil {
		return err
	}
	answers := make(chan string, 1)
	go func() { // A read of standard input cannot be cancelled, so after Ctrl-C this lasts until the process exits.
		line, _ := bufio.NewReader(cmd.InOrStdin()).ReadString('\n')
		answers <- line
	}()
	var answer string
	select {
	case answer = <-answers:
	case <-cmd.Context().Done():
	}
	if !strings.HasSuffix(answer, "\n") {
		cmd.PrintErrln()
	} else if answer = strings.ToLower(strings.TrimSpace(answer)); answer == "y" || answer == "yes" {
		return nil
	}
	return errDeclined
}
