package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"strings"

	"github.com/spf13/cobra"

	"github.com/polyjms/polyjms/conformance"
	"github.com/polyjms/polyjms/conformance/report"
	"github.com/polyjms/polyjms/jms/driver"
)

// runCatalogue checks the fixed cases on each backend, and reports on all together.
func (f *conformFlags) runCatalogue(cmd *cobra.Command, urls []string, backends []conformance.Backend) (err error) {
	filter, selected, err := f.selection()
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
		words[i] = shellWord(word)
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
