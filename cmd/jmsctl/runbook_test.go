package main

import (
	"bufio"
	"context"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/polyjms/polyjms/internal/test/brokertest"
	"github.com/polyjms/polyjms/jms"
)

// TestRunbook causes each situation of docs/runbook.md on each broker, and runs the page's own commands in their order.
func TestRunbook(t *testing.T) {
	page, err := os.ReadFile("../../docs/runbook.md")
	noError(t, err)
	situations := map[string]func(*incident){
		"A queue is growing":               growingQueue,
		"The dead-letter queue is filling": fillingDeadLetterQueue,
		"A consumer is stuck":              stuckConsumer,
	}
	for _, section := range strings.Split(string(page), "\n## ")[1:] {
		title, _, _ := strings.Cut(section, "\n")
		title = strings.TrimSpace(title)
		for _, broker := range []string{"artemis", "rabbitmq", "kafka"} {
			t.Run(title+"/"+broker, func(t *testing.T) {
				t.Parallel()
				in := newIncident(t, broker, section)
				situations[title](in)
				if len(in.commands) > 0 {
					t.Errorf("not carried out: %q", in.commands)
				}
			})
		}
	}
}

// An incident is one section of the runbook, on destinations of its own.
type incident struct {
	*peer
	commands []string // those still to run
	names    []string // in pairs: the page's, and this incident's

	orders, mistyped, parked, dead, prices jms.Destination
	clientID                               string
}

func newIncident(t *testing.T, broker, section string) *incident {
	url := brokertest.URL(t, broker)
	if broker == "rabbitmq" {
		url = brokertest.RabbitMQManagementURL(t)
	}
	p := dialPeer(t, url)
	in := &incident{peer: p, orders: p.own(), mistyped: p.own(), parked: p.own(), dead: p.own(),
		prices: jms.Topic("jmsctl-" + rand.Text()[:12]), clientID: "jmsctl-" + rand.Text()[:12]}
	t.Cleanup(func() { noError(t, p.conn.DeleteDestination(context.Background(), in.prices)) })
	in.names = []string{"$URL", p.url, "queue:orders", in.orders.String(), "queue:ordres", in.mistyped.String(),
		"queue:parked", in.parked.String(), "queue:DLQ", in.dead.String(), "topic:prices", in.prices.String(), "office", in.clientID}
	for _, match := range regexp.MustCompile(`(?m)^ +jmsctl ([^#\n]+)`).FindAllStringSubmatch(section, -1) {
		in.commands = append(in.commands, match[1])
	}
	return in
}

// next gives the arguments of the page's next command, which must be the one named.
func (in *incident) next(name string, more ...string) (args []string) {
	in.t.Helper()
	if len(in.commands) == 0 || !strings.HasPrefix(in.commands[0], name+" ") {
		in.t.Fatalf("the test runs %s, and the runbook has %q", name, in.commands)
	}
	for _, word := range regexp.MustCompile(`"[^"]*"|\S+`).FindAllString(in.commands[0], -1) {
		args = append(args, strings.NewReplacer(in.names...).Replace(strings.Trim(word, `"`)))
	}
	in.commands = in.commands[1:]
	return append(args, more...)
}

func (in *incident) run(name string, code int, more ...string) outcome {
	in.t.Helper()
	o := jmsctl(in.t, "", in.next(name, more...)...)
	in.t.Logf("%s:\n%s%s", name, o.stdout, o.stderr)
	return o.want(in.t, code)
}

// watch runs the next command, a stat --watch, until a sample is as wanted. After the first it calls meanwhile.
func (in *incident) watch(meanwhile func(), wanted func(watchedJSON) bool) {
	in.t.Helper()
	ctx, cancel := context.WithTimeout(in.t.Context(), time.Minute)
	defer cancel()
	var last string
	o := runWith(ctx, nil, writerFunc(func(line []byte) (int, error) {
		var s watchedJSON
		noError(in.t, json.Unmarshal(line, &s))
		if last == "" {
			meanwhile()
		} else if wanted(s) {
			cancel()
		}
		last = string(line)
		return len(line), nil
	}), in.next("stat", "--json", "--interval", "100ms")...)
	if o.want(in.t, 0); !errors.Is(ctx.Err(), context.Canceled) {
		in.t.Fatalf("no sample was as wanted; the last: %s", last)
	}
}

// await waits until the destination's statistics are as wanted, since some of a broker's lag behind.
func (in *incident) await(d jms.Destination, wanted func(jms.Stats) bool) {
	in.t.Helper()
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(50 * time.Millisecond) {
		s, err := in.conn.Stats(in.t.Context(), d)
		if err == nil && wanted(s) {
			return
		} else if time.Now().After(deadline) {
			in.t.Fatalf("%s has %+v, %v", d, s, err)
		}
	}
}

func ready(n int) func(jms.Stats) bool { return func(s jms.Stats) bool { return s.Ready == n } }

func is(count *int, n int) bool { return count != nil && *count == n }

func growing(s watchedJSON) bool { return s.Rate != nil && *s.Rate > 0 }

func growingQueue(in *incident) {
	t := in.t
	in.put(in.orders.Name(), "o1", "o2", "o3", "o4")
	in.put(in.mistyped.Name(), "m1", "m2")
	subscribe := []string{"receive", in.url, in.prices.String(), "--durable", "audit", "--client-id", in.clientID, "--timeout", "0"}
	jmsctl(t, "", subscribe...).want(t, 0)
	jmsctl(t, "", "send", in.url, in.prices.String(), "p1").want(t, 0)
	in.await(in.orders, ready(4))
	in.await(in.prices, ready(1))

	in.run("ping", 0).wantOutput(t, "round trip")
	// Other tests break their destinations on purpose.
	in.run("ls", 0, "--filter", in.orders.Name()).wantRow(t, in.orders.String(), "4")
	in.watch(func() { in.put(in.orders.Name(), "o5") }, func(s watchedJSON) bool { return growing(s) && (s.Consumers == nil || *s.Consumers == 0) })
	if o := in.run("browse", 0); strings.Count(o.stdout, "  text ") != 3 || !strings.Contains(o.stdout, " o1\n") {
		t.Errorf("browse printed %s", o.stdout)
	}
	in.run("move", 0).wantOutput(t, "moved 2 messages")
	in.run("delete", 0, "--yes")
	in.wantMissing(in.mistyped)

	in.run("stat", 0).wantRow(t, "audit", "(client", in.clientID+")", "1")
	// Artemis can delete a topic with its last subscription, so another one stays.
	other, err := in.session.NewConsumer(t.Context(), in.prices)
	noError(t, err)
	in.run("unsubscribe", 0)
	in.await(in.prices, func(s jms.Stats) bool { return len(s.Subscriptions) == 0 })
	noError(t, other.Close(t.Context()))

	in.await(in.orders, ready(7))
	jmsctl(t, "", "stat", in.url, in.orders.String(), "--max-depth", "6").want(t, exitAlert, "7 messages ready")
	in.run("purge", 0, "--yes").wantOutput(t, "purged 7 messages")
	in.await(in.orders, ready(0))
	in.run("stat", 0)
	in.wantLeft(in.orders.Name())
}

func fillingDeadLetterQueue(in *incident) {
	t := in.t
	other := in.own()
	in.fail(in.orders, in.dead, "no such item", "o1", "o2")
	in.put(in.dead.Name(), "stray")
	in.await(in.dead, ready(3))

	in.watch(func() { in.fail(other, in.dead, "card expired", "r1") }, growing)
	o := in.run("replay", 0)
	o.wantRow(t, "2", in.orders.String(), "no", "such", "item")
	o.wantRow(t, "1", other.String(), "card", "expired")
	o.wantOutput(t, "would replay 3 of 4 messages")
	in.run("browse", 0).wantOutput(t, " o1\n", "no such item")

	in.run("replay", 0).wantOutput(t, "replayed 2 messages")
	in.wantLeft(in.orders.Name(), "o1", "o2")
	o = in.run("replay", exitFailure).want(t, exitFailure, "left 1 message")
	o.wantOutput(t, "replayed 1 message ")
	o.wantRow(t, "1", unknown)
	in.wantLeft(other.Name(), "r1")

	in.run("move", 0).wantOutput(t, "moved 1 message ")
	in.await(in.dead, ready(0))
	in.run("stat", 0)
	in.wantLeft(in.parked.Name(), "stray")
}

// TestStuckProcess is the process that stuckConsumer kills. It ends with its standard input.
func TestStuckProcess(t *testing.T) {
	url, queue := os.Getenv("JMSCTL_STUCK_URL"), os.Getenv("JMSCTL_STUCK_QUEUE")
	if url == "" {
		return
	}
	go func() {
		_, _ = io.Copy(io.Discard, os.Stdin)
		os.Exit(1)
	}()
	t.Fatal(dialPeer(t, url).conn.Serve(t.Context(), jms.Queue(queue), func(context.Context, *jms.Session, *jms.Message) error {
		fmt.Println("stuck")
		select {}
	}))
}

func stuckConsumer(in *incident) {
	t, url := in.t, in.url
	_, err := in.session.NewProducer(t.Context(), in.dead)
	noError(t, err)
	in.put(in.orders.Name(), "hangs", "o2", "o3")
	kafka := strings.HasPrefix(url, "kafka:")
	if kafka {
		url = brokerArg{url: url}.withOption("lease", "2s").url
	}
	self, err := os.Executable()
	noError(t, err)
	process := exec.CommandContext(t.Context(), self, "-test.run=^TestStuckProcess$")
	process.Env = append(os.Environ(), "JMSCTL_STUCK_URL="+url, "JMSCTL_STUCK_QUEUE="+in.orders.Name())
	_, err = process.StdinPipe()
	noError(t, err)
	says, err := process.StdoutPipe()
	noError(t, err)
	noError(t, process.Start())
	if line, _ := bufio.NewReader(says).ReadString('\n'); line != "stuck\n" {
		t.Fatalf("the consumer says %q", line)
	}

	in.watch(func() {}, func(s watchedJSON) bool {
		return !is(s.Consumers, 0) && s.InFlight != nil && *s.InFlight > 0 && s.Rate != nil && *s.Rate == 0
	})
	// The broker is shared, so only the findings about this incident's queues are sure.
	doctor := jmsctl(t, "", in.next("doctor")...)
	doctor.wantOutput(t, in.orders.String()+": ", in.dead.String()+": ")
	if doctor.code != 0 && doctor.code != exitAlert || regexp.MustCompile(`(?m)^error .*jmsctl-`).MatchString(doctor.stdout) {
		t.Errorf("doctor: %+v", doctor)
	}

	noError(t, process.Process.Kill())
	_ = process.Wait() // It was killed.
	ctx, cancel := context.WithCancel(t.Context())
	var evicting sync.WaitGroup
	defer evicting.Wait()
	defer cancel()
	if args := in.next("receive", "--timeout", "5m"); kafka {
		evicting.Go(func() { t.Logf("receive: %+v", runWith(ctx, nil, io.Discard, args...)) })
	}
	in.await(in.orders, func(s jms.Stats) bool { return s.Ready == 3 && s.InFlight == 0 })
	cancel()
	evicting.Wait()
	in.run("stat", 0).wantRow(t, in.orders.String(), "3")
	o := in.run("browse", 0)
	o.wantOutput(t, " hangs\n")
	in.names = append(in.names, "ID:the-id", strings.Fields(o.stdout)[0])
	in.run("move", 0).wantOutput(t, "moved 1 message ")

	in.wantLeft(in.orders.Name(), "o2", "o3")
	in.await(in.orders, ready(0))
	in.run("stat", 0)
	in.wantLeft(in.parked.Name(), "hangs")
}
