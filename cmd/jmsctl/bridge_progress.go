package main

import (
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"sync"
	"time"

	"golang.org/x/term"

	"github.com/polyjms/polyjms/jms"
	"github.com/polyjms/polyjms/jms/bridge"
	"github.com/polyjms/polyjms/jms/driver"
)

// bridgeProgress shows the bridge's totals and rate: on a terminal in one line
// that is rewritten, and elsewhere in a line every few seconds, if it has news.
type bridgeProgress struct {
	terminal bool
	every    time.Duration

	mu sync.Mutex // guards w
	w  io.Writer
}

func newBridgeProgress(w io.Writer) *bridgeProgress {
	p := &bridgeProgress{w: w, every: 2 * time.Second}
	if file, ok := w.(*os.File); ok && term.IsTerminal(int(file.Fd())) {
		p.terminal, p.every = true, time.Second
	}
	return p
}

func (p *bridgeProgress) write(text string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.terminal {
		text = eraseLine + text
	}
	fmt.Fprint(p.w, text)
}

func (p *bridgeProgress) tell(text string) { p.write("jmsctl: " + escape(text) + "\n") }

// watch reports on b until stop is called, which tells how long b ran, if it started.
func (p *bridgeProgress) watch(b *bridge.Bridge) (stop func() (took time.Duration, started bool)) {
	begun, done := time.Now(), make(chan struct{})
	var watcher sync.WaitGroup
	watcher.Go(func() {
		select {
		case <-b.Ready():
			p.follow(b, done)
		case <-done:
		}
	})
	return func() (time.Duration, bool) {
		close(done)
		watcher.Wait()
		p.write("")
		select {
		case <-b.Ready():
			return time.Since(begun), true
		default:
			return 0, false
		}
	}
}

func (p *bridgeProgress) follow(b *bridge.Bridge, done <-chan struct{}) {
	for _, s := range b.Status() {
		p.write("bridging " + routeName(s.From, s.To, s.Back) + "\n")
	}
	ticker := time.NewTicker(p.every)
	defer ticker.Stop()
	shown, moved, then := "", int64(0), time.Now()
	for {
		select {
		case <-done:
			return
		case <-ticker.C:
		}
		total := sumStatus(b.Status())
		line := fmt.Sprintf("%s, %.0f/s, %d in flight", bridgeCounts(total), float64(total.Moved-moved)/time.Since(then).Seconds(), total.InFlight)
		if total.Waiting != nil {
			line += ", waiting"
		}
		if p.terminal {
			p.write(line)
		} else if line != shown {
			p.write(line + "\n")
		}
		shown, moved, then = line, total.Moved, time.Now()
	}
}

func sumStatus(routes []bridge.Status) (total bridge.Status) {
	for _, s := range routes {
		total.Moved += s.Moved
		total.Parked += s.Parked
		total.Replies += s.Replies
		total.Dropped += s.Dropped
		total.InFlight += s.InFlight
		if s.Waiting != nil {
			total.Waiting = s.Waiting
		}
	}
	return total
}

func bridgeCounts(s bridge.Status) string {
	text := fmt.Sprintf("%d moved, %d parked", s.Moved, s.Parked)
	if s.Replies+s.Dropped > 0 {
		text += fmt.Sprintf(", replies: %d relayed, %d dropped", s.Replies, s.Dropped)
	}
	return text
}

func routeName(from, to jms.Destination, back bool) string {
	if back {
		return escape(fmt.Sprintf("%s <- %s", to, from))
	}
	return escape(fmt.Sprintf("%s -> %s", from, to))
}

func printBridgeSummary(w io.Writer, routes []bridge.Status, took time.Duration, unseen []string) error {
	var out strings.Builder
	for _, s := range routes {
		fmt.Fprintf(&out, "%s: %s\n", routeName(s.From, s.To, s.Back), bridgeCounts(s))
	}
	end := "Stopped"
	if unseen != nil {
		end = "Drained"
	}
	fmt.Fprintf(&out, "%s after %v, at %.0f/s.\n", end, took.Round(time.Millisecond), float64(sumStatus(routes).Moved)/max(took.Seconds(), 0.001))
	if unseen != nil {
		out.WriteString("The bridge could not see:\n")
	}
	for _, line := range unseen {
		fmt.Fprintf(&out, "  %s\n", escape(line))
	}
	_, err := io.WriteString(w, out.String())
	return err
}

func printPlans(w io.Writer, plans []bridge.Plan) error {
	var out strings.Builder
	for _, p := range plans {
		depth := "not counted"
		if p.Depth >= 0 {
			depth = messages(p.Depth) + " waiting"
		}
		fmt.Fprintf(&out, "%s: %s\n", routeName(p.From, p.To, p.Back), depth)
		for _, note := range p.Notes {
			fmt.Fprintf(&out, "  %s\n", escape(note))
		}
	}
	printDifferences(&out, "target", "source", plans[0].Differences)
	if i := slices.IndexFunc(plans, func(p bridge.Plan) bool { return p.Back }); i >= 0 {
		printDifferences(&out, "source", "target", plans[i].Differences)
	}
	out.WriteString("\nNothing was moved. The target's names and rights are checked when the bridge starts.\n")
	_, err := io.WriteString(w, out.String())
	return err
}

func printDifferences(out *strings.Builder, end, other string, list []driver.Difference) {
	if len(list) == 0 {
		fmt.Fprintf(out, "\nThe %s declares no difference that the %s does not.\n", end, other)
		return
	}
	fmt.Fprintf(out, "\nWhat the %s does differently:\n", end)
	for _, d := range list {
		if d.Unsupported {
			d.Row += " (not supported)"
		}
		fmt.Fprintf(out, "  %s: %s\n", escape(d.Row), escape(d.Reason))
	}
}
