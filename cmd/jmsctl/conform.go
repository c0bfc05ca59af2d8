package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/polyjms/polyjms/conformance"
	"github.com/polyjms/polyjms/conformance/report"
	"github.com/polyjms/polyjms/drivers/mem"
	"github.com/polyjms/polyjms/jms/driver"
)

type conformFlags struct {
	run, junit, html, restart string
	json                      bool
	parallel                  int
	timeout                   time.Duration
}

func newConformCommand() *cobra.Command {
	var f conformFlags
	cmd := &cobra.Command{
		Use:   "conform [URL...]",
		Short: "Check brokers against the catalogue of behaviours",
		Long: `Check brokers against the catalogue of behaviours, one after another, and
print a table of the verdicts. With no URL, check mem://.

The run uses destinations with a prefix of its own, and removes them afterwards.
The behaviours that need a broker crash are run only with --restart.

The exit code is 1 if any behaviour fails. See docs/conformance.md.`,
		Example: `  jmsctl conform amqp://localhost rabbitmq://localhost --html report.html
  jmsctl conform kafka://localhost --run '^tx\.'
  jmsctl conform amqp://localhost --restart 'docker kill artemis && docker start artemis'`,
		ValidArgsFunction: cobra.NoFileCompletions,
		RunE:              func(cmd *cobra.Command, urls []string) error { return f.conform(cmd, urls) },
	}
	flags := cmd.Flags()
	flags.StringVar(&f.run, "run", "", "check only the behaviours whose ids match `REGEXP`")
	flags.BoolVar(&f.json, "json", false, "print one JSON object for each verdict, in place of the table")
	flags.StringVar(&f.junit, "junit", "", "also write JUnit XML to `FILE`")
	flags.StringVar(&f.html, "html", "", "also write a web page to `FILE`")
	flags.StringVar(&f.restart, "restart", "", "shell `COMMAND` that crashes and starts the broker named by $"+restartURLEnv)
	flags.IntVar(&f.parallel, "parallel", conformance.DefaultParallel, "run `N` cases at once")
	flags.DurationVar(&f.timeout, "timeout", conformance.DefaultTimeout, "the `TIME` that one case may take")
	addRandomFlags(cmd, &f)
	addChaosFlags(cmd, &f)
	return cmd
}

func (f *conformFlags) conform(cmd *cobra.Command, urls []string) (err error) {
	if len(urls) == 0 {
		urls = []string{"mem://"}
	}
	filter, selected, err := f.selection()
	if err != nil {
		return err
	}
	backends, err := f.backends(urls, cmd.ErrOrStderr())
	if err != nil {
		return err
	}
	// The files are made first, so that a bad path does not waste a run.
	files, err := f.createFiles(urls)
	defer func() {
		for _, file := range files {
			err = errors.Join(err, file.Close())
		}
	}()
	if err != nil {
		return err
	}

	var reports []*conformance.Report
	for _, b := range backends {
		progress := newConformProgress(cmd.ErrOrStderr(), driver.Redact(b.URL), selected)
		r := conformance.Run(cmd.Context(), b, conformance.Options{Filter: filter, Progress: progress.add})
		progress.finish(r)
		reports = append(reports, r)
	}
	write := report.Table
	if f.json {
		write = report.JSON
	}
	err = write(cmd.OutOrStdout(), reports...)
	for _, file := range files {
		err = errors.Join(err, file.write(file, reports...))
	}
	return errors.Join(err, conformOutcome(cmd.Context(), reports))
}

// selection compiles --run, and counts the behaviours that it selects.
func (f *conformFlags) selection() (filter *regexp.Regexp, selected int, err error) {
	if filter, err = regexp.Compile(f.run); err != nil {
		return nil, 0, usagef("--run: %w", err)
	}
	for _, b := range conformance.Catalogue() {
		if filter.MatchString(b.ID) {
			selected++
		}
	}
	if selected == 0 {
		return nil, 0, usagef("--run %q matches no behaviour (docs/semantics.md lists the ids)", f.run)
	}
	return filter, selected, nil
}

func (f *conformFlags) backends(urls []string, stderr io.Writer) ([]conformance.Backend, error) {
	if f.parallel < 1 || f.timeout <= 0 {
		return nil, usagef("--parallel and --timeout must be above zero")
	}
	var backends []conformance.Backend
	restartable := false
	for _, url := range urls {
		target, err := resolveBroker(url)
		if err != nil {
			return nil, err
		}
		u, err := driver.ParseURL(target.url)
		if err != nil {
			return nil, usageError{err}
		}
		b := conformance.Backend{URL: target.url, Options: target.options, Parallel: f.parallel, Timeout: f.timeout}
		switch {
		case u.Scheme == "mem":
			broker := mem.Named(strings.Join(u.Hosts, ""))
			b.NewLink = func() conformance.Link { return broker.NewLink() }
			b.Restart = func(context.Context) error {
				broker.Restart()
				return nil
			}
		case f.restart != "":
			b.Restart, restartable = restartCommand(f.restart, u.String(), stderr), true
		}
		backends = append(backends, b)
	}
	if f.restart != "" && !restartable {
		return nil, usagef("--restart needs the URL of a real broker; mem:// is restarted without it")
	}
	return backends, nil
}

// A reportFile is an open file and the format that it is to have.
type reportFile struct {
	*os.File
	write func(io.Writer, ...*conformance.Report) error
}

func (f *conformFlags) createFiles(urls []string) (files []reportFile, err error) {
	if f.html != "" && f.html == f.junit {
		return nil, usagef("--html and --junit name the same file")
	}
	create := func(flag, path string, write func(io.Writer, ...*conformance.Report) error) error {
		if path == "" {
			return nil
		}
		if strings.Contains(path, "://") {
			return usagef("%s needs the name of a file, not a URL", flag)
		}
		file, err := os.Create(path)
		if err != nil {
			return fmt.Errorf("%s: %w", flag, err)
		}
		files = append(files, reportFile{file, write})
		return nil
	}
	page := func(w io.Writer, reports ...*conformance.Report) error {
		return report.HTML(w, f.commandLine(urls), reports...)
	}
	if err := create("--junit", f.junit, report.JUnit); err != nil {
		return files, err
	}
	err = create("--html", f.html, page)
	return files, err
}

var plainWord = regexp.MustCompile(`^[A-Za-z0-9@%+=:,./_-]+$`)

// commandLine gives the command for a report to quote: what decides the verdicts,
// without the passwords and without the restart command, which may hold some.
func (f *conformFlags) commandLine(urls []string) string {
	words := []string{"jmsctl", "conform"}
	for _, url := range urls {
		words = append(words, redact(url))
	}
	if f.run != "" {
		words = append(words, "--run", f.run)
	}
	if f.restart != "" {
		words = append(words, "--restart", "COMMAND")
	}
	if f.parallel != conformance.DefaultParallel {
		words = append(words, "--parallel", fmt.Sprint(f.parallel))
	}
	if f.timeout != conformance.DefaultTimeout {
		words = append(words, "--timeout", f.timeout.String())
	}
	for i, word := range words {
		if !plainWord.MatchString(word) {
			words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
		}
	}
	return strings.Join(words, " ")
}

func conformOutcome(ctx context.Context, reports []*conformance.Report) error {
	failed, total := 0, 0
	for _, r := range reports {
		failed += r.Count(conformance.Fail)
		total += len(r.Results)
	}
	switch {
	case ctx.Err() != nil:
		return errors.New("interrupted")
	case failed > 0:
		return fmt.Errorf("%d of %d checks failed", failed, total)
	}
	return nil
}
