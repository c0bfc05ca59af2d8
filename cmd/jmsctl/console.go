package main

import (
	"fmt"
	"io"
	"os"
	"sync"
	"time"

	"golang.org/x/term"
)

// A console is the standard error of a command that runs for long. It shows
// progress in one line that is rewritten on a terminal, and elsewhere in a line
// every few seconds, if that has news.
type console struct {
	terminal bool
	every    time.Duration

	mu sync.Mutex // guards w
	w  io.Writer
}

func newConsole(w io.Writer) *console {
	c := &console{w: w, every: 2 * time.Second}
	if file, ok := w.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		c.terminal, c.every = true, time.Second/2
	}
	return c
}

func (c *console) write(text string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.terminal {
		text = eraseLine + text
	}
	fmt.Fprint(c.w, text)
}

func (c *console) tell(text string) { c.write("jmsctl: " + escape(text) + "\n") }

// follow shows the lines that progress gives, until done is closed.
func (c *console) follow(done <-chan struct{}, progress func() string) {
	ticker := time.NewTicker(c.every)
	defer ticker.Stop()
	for shown := ""; ; {
		select {
		case <-done:
			if c.terminal {
				c.write("")
			}
			return
		case <-ticker.C:
		}
		switch line := progress(); {
		case c.terminal:
			c.write(line)
		case line != shown:
			c.write(line + "\n")
			shown = line
		}
	}
}
