package main

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/polyjms/polyjms/internal/bench"
)

// benchProgress shows the phase that a run is in, and each job's rate as it ends.
type benchProgress struct {
	stderr     *console
	done, jobs int
	line       atomic.Pointer[func() string]

	stopped chan struct{}
	watcher sync.WaitGroup
}

func watchBench(stderr *console, jobs int) *benchProgress {
	p := &benchProgress{stderr: stderr, jobs: jobs, stopped: make(chan struct{})}
	p.line.Store(new(func() string { return "  creating a queue" }))
	p.watcher.Go(func() { stderr.follow(p.stopped, func() string { return (*p.line.Load())() }) })
	return p
}

func (p *benchProgress) label(job bench.Job) string {
	return fmt.Sprintf("  %d/%d %s", p.done+1, p.jobs, job)
}

// of returns the Progress of a plan for the next job.
func (p *benchProgress) of(job bench.Job, prefix string) func(string, func() int, int) {
	label := p.label(job)
	return func(phase string, done func() int, total int) {
		p.line.Store(new(func() string { return fmt.Sprintf("%s: %s%s, %d of %d", label, prefix, phase, done(), total) }))
	}
}

func (p *benchProgress) finished(r bench.Result) {
	p.stderr.write(fmt.Sprintf("%s: %s messages a second\n", p.label(r.Job), describeRate(r.Rate)))
	p.done++
}

func (p *benchProgress) stop() {
	close(p.stopped)
	p.watcher.Wait()
}
