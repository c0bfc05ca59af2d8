package claims_test

import (
	"flag"
	"fmt"
	"maps"
	"os"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/polyjms/polyjms/drivers/kafka/internal/claims"
	"github.com/polyjms/polyjms/drivers/kafka/internal/replica"
)

// TestMain seeds the property tests; -rapid.seed and -rapid.checks override it.
func TestMain(m *testing.M) {
	for name, value := range map[string]string{"rapid.seed": "1", "rapid.checks": "300", "rapid.steps": "120", "rapid.nofailfile": "true"} {
		if err := flag.Set(name, value); err != nil {
			panic(err)
		}
	}
	os.Exit(m.Run())
}

type (
	record  = replica.Record[claims.Command]
	reducer = replica.State[claims.Command, claims.Result]
)

// An entry is what a log holds at one offset: a record, or else a marker.
type entry struct {
	value     []byte
	producer  int64
	committed bool
}

func apply(t *rapid.T, s *reducer, offset int, e entry) claims.Result {
	if e.value == nil {
		s.End(int64(offset), e.producer, e.committed)
		return claims.Result{}
	}
	r, err := replica.Decode[claims.Command](e.value)
	if err != nil {
		t.Fatal(err)
	}
	result, _ := s.Apply(int64(offset), r, e.producer)
	return result
}

// A message is the model of one: plain facts, with none of the reducer's spans.
type message struct {
	span     claims.Span
	key      claims.Key
	holder   replica.Owner
	view     int // of the holder
	attempts claims.Attempts
	locks    int
	returns  claims.Redeliveries
	consumed int // by acknowledgements that counted, and by expiry
}

func (m *message) free() bool { return m.consumed == 0 && m.holder == "" && m.locks == 0 }

// An actor is a consuming process. Once evicted it learns nothing more, and goes
// on acting on what it believed, as a stalled process does.
type actor struct {
	name     replica.Owner
	believes []*message
	evicted  bool
	queued   []func(*rapid.T) // records written, and not yet in the log
}

type transaction struct {
	producer int64
	by       *actor
	messages []*message
	prepared bool
	aborting bool // decided; the marker comes later
}

type world struct {
	log      []entry
	state    *reducer
	machine  *claims.State
	messages []*message
	actors   []*actor
	last     map[replica.Owner]int64
	txns     []*transaction
	names    int

	snapshots  []replica.Snapshot
	assembler  replica.Assembler
	unwritten  []record // parts of a snapshot
	staleActs  int
	lockedLost int
	outOfTurn  int // claims on free messages that their keys have kept back
}

func newWorld(t *rapid.T) *world {
	w := &world{machine: claims.New(), last: map[replica.Owner]int64{}}
	w.state = replica.New[claims.Command, claims.Result](w.machine)
	var next int64
	for range rapid.IntRange(1, 24).Draw(t, "messages") {
		end := next + 1 + rapid.Int64Range(0, 2).Draw(t, "markers")
		w.messages = append(w.messages, &message{span: claims.Span{next, end}, key: claims.Key(rapid.IntRange(0, 3).Draw(t, "key"))})
		next = end
	}
	for range 3 {
		w.actors = append(w.actors, w.newActor())
	}
	w.do(t, w.actors[0], claims.Command{Op: claims.Bind, TopicID: "id"}, replica.NoTxn)
	w.do(t, w.actors[0], claims.Command{Op: claims.Open}, replica.NoTxn)
	return w
}

func (w *world) newActor() *actor {
	w.names++
	return &actor{name: replica.Owner(fmt.Sprint("p", w.names))}
}

func (w *world) append(t *rapid.T, e entry) claims.Result {
	w.log = append(w.log, e)
	return apply(t, w.state, len(w.log)-1, e)
}

func (w *world) write(t *rapid.T, r record, producer int64) claims.Result {
	w.last[r.By] = int64(len(w.log))
	return w.append(t, entry{value: r.Encode(), producer: producer})
}

func (w *world) do(t *rapid.T, a *actor, c claims.Command, producer int64) claims.Result {
	return w.write(t, record{By: a.name, Do: &c}, producer)
}

func (w *world) anActor(t *rapid.T) *actor {
	return w.actors[rapid.IntRange(0, len(w.actors)-1).Draw(t, "actor")]
}

func some(t *rapid.T, from []*message) (chosen, rest []*message) {
	for _, m := range from {
		if rapid.Bool().Draw(t, "chosen") {
			chosen = append(chosen, m)
		} else {
			rest = append(rest, m)
		}
	}
	return chosen, rest
}

func spans(messages []*message) (all []claims.Span) {
	for _, m := range messages {
		all = append(all, m.span)
	}
	return all
}

// inTurn reports whether a claim may win m, given the messages that it names before m.
func (w *world) inTurn(m *message, by replica.Owner, view int, before, won []*message) bool {
	pending := func(other *message) bool { return m.key != 0 && other.key == m.key && other.consumed == 0 }
	return !slices.ContainsFunc(before, func(other *message) bool { return pending(other) && !slices.Contains(won, other) }) &&
		!slices.ContainsFunc(w.messages, func(other *message) bool {
			return pending(other) && !other.free() && (other.holder != by || other.view != view)
		})
}

func (w *world) claim(t *rapid.T, a *actor, candidates []*message, want int) {
	c := claims.Command{Op: claims.Claim, Want: want, Credit: want, View: rapid.IntRange(0, 1).Draw(t, "view")}
	var expected []claims.Grant
	var won []*message
	for i, m := range candidates {
		c.Offsets, c.Keys = append(c.Offsets, m.span.Last()), append(c.Keys, m.key)
		if m.free() && len(expected) < want {
			if !w.inTurn(m, a.name, c.View, candidates[:i], won) {
				w.outOfTurn++
				continue
			}
			won, m.view = append(won, m), c.View
			expected = append(expected, claims.Grant{Offset: m.span.Last(), Redeliveries: m.returns})
			m.holder = a.name
			if !a.evicted {
				a.believes = append(a.believes, m)
			}
		}
	}
	if got := w.do(t, a, c, replica.NoTxn).Granted; !slices.Equal(got, expected) {
		t.Fatalf("granted %v, want %v", got, expected)
	}
}

// settle writes an Ack, Fail or Release, and reports whether it counted.
func (w *world) settle(t *rapid.T, a *actor, op claims.Op, messages []*message, producer int64) bool {
	ok := w.do(t, a, claims.Command{Op: op, Spans: spans(messages)}, producer).OK
	if holds := !slices.ContainsFunc(messages, func(m *message) bool { return m.holder != a.name }); ok != holds {
		t.Fatalf("%s by %s: counted is %v, holds is %v", op, a.name, ok, holds)
	}
	if !ok {
		w.staleActs++
		return false
	}
	for _, m := range messages {
		switch {
		case producer != replica.NoTxn:
			m.locks++
			continue
		case op == claims.Ack:
			m.consumed++
		case op == claims.Fail:
			m.returns.Failed++
		}
		m.holder = ""
	}
	return true
}

func (w *world) evict(o replica.Owner) {
	delete(w.last, o)
	for _, m := range w.messages {
		if m.holder == o {
			m.holder = ""
			m.returns.Lost++
			w.lockedLost += m.locks
		}
	}
	for _, a := range w.actors {
		a.evicted = a.evicted || a.name == o
	}
}

func (w *world) end(t *rapid.T, i int, commit bool) {
	tx := w.txns[i]
	w.txns = slices.Delete(w.txns, i, i+1)
	w.append(t, entry{producer: tx.producer, committed: commit})
	for _, m := range tx.messages {
		if tx.prepared {
			m.locks--
		}
		if commit {
			m.consumed++
			m.holder = ""
		}
	}
}

func (w *world) actions() map[string]func(*rapid.T) {
	return map[string]func(*rapid.T){
		"claim": func(t *rapid.T) {
			a, want := w.anActor(t), rapid.IntRange(0, 4).Draw(t, "want")
			candidates, _ := some(t, rapid.Permutation(w.messages).Draw(t, "order"))
			a.queued = append(a.queued, func(t *rapid.T) { w.claim(t, a, candidates, want) })
		},
		"claim at once": func(t *rapid.T) {
			if a := w.anActor(t); len(a.queued) == 0 {
				w.claim(t, a, w.messages, rapid.IntRange(1, 4).Draw(t, "want"))
			}
		},
		"a lease runs out": func(t *rapid.T) {
			a, victim := w.anActor(t), w.anActor(t).name
			if last, known := w.last[victim]; known && victim != a.name {
				w.write(t, record{By: a.name, Expire: &replica.Expiry{Owner: victim, Last: last}}, replica.NoTxn)
				w.evict(victim)
			}
		},
		"settle": func(t *rapid.T) {
			a, op := w.anActor(t), rapid.SampledFrom([]claims.Op{claims.Ack, claims.Fail, claims.Release}).Draw(t, "op")
			var chosen []*message
			chosen, a.believes = some(t, a.believes)
			a.queued = append(a.queued, func(t *rapid.T) { w.settle(t, a, op, chosen, replica.NoTxn) })
		},
		"arrive": func(t *rapid.T) {
			a := w.anActor(t)
			n := rapid.IntRange(0, len(a.queued)).Draw(t, "records")
			for _, land := range a.queued[:n] {
				land(t)
			}
			a.queued = a.queued[n:]
		},
		"prepare": func(t *rapid.T) {
			w.names++
			tx := &transaction{producer: int64(w.names), by: w.anActor(t)}
			tx.messages, tx.by.believes = some(t, tx.by.believes)
			tx.prepared = w.settle(t, tx.by, claims.Ack, tx.messages, tx.producer)
			w.txns = append(w.txns, tx)
		},
		"roll back": func(t *rapid.T) { // the session has its messages again before the marker is written
			for _, tx := range w.txns {
				if !tx.aborting && rapid.Bool().Draw(t, "this") {
					tx.aborting, tx.by.believes = true, append(tx.by.believes, tx.messages...)
				}
			}
		},
		"marker": func(t *rapid.T) {
			if len(w.txns) > 0 {
				i := rapid.IntRange(0, len(w.txns)-1).Draw(t, "transaction")
				timedOut := rapid.IntRange(0, 3).Draw(t, "timeout") == 3
				w.end(t, i, w.txns[i].prepared && !w.txns[i].aborting && !timedOut)
			}
		},
		"answer": func(t *rapid.T) {
			a := w.anActor(t)
			a.queued = append(a.queued, func(t *rapid.T) { w.write(t, record{By: a.name}, replica.NoTxn) })
		},
		"expire": func(t *rapid.T) {
			a, victim := w.anActor(t), w.anActor(t).name
			seen, known := w.last[victim]
			if !known {
				return
			}
			a.queued = append(a.queued, func(t *rapid.T) {
				w.write(t, record{By: a.name, Expire: &replica.Expiry{Owner: victim, Last: seen}}, replica.NoTxn)
				if last, still := w.last[victim]; still && last == seen {
					w.evict(victim)
				}
			})
		},
		"restart": func(t *rapid.T) { // what it held stays held, unless it leaves
			a := w.anActor(t)
			if rapid.Bool().Draw(t, "politely") {
				w.write(t, record{By: a.name, Leave: true}, replica.NoTxn)
				w.evict(a.name)
			}
			w.actors[slices.Index(w.actors, a)] = w.newActor()
		},
		"time to live": func(t *rapid.T) {
			a, m := w.anActor(t), w.messages[rapid.IntRange(0, len(w.messages)-1).Draw(t, "message")]
			if m.free() {
				m.consumed++
			}
			w.do(t, a, claims.Command{Op: claims.Skip, Spans: []claims.Span{m.span}}, replica.NoTxn)
		},
		"attempt": func(t *rapid.T) {
			a, m := w.anActor(t), w.messages[rapid.IntRange(0, len(w.messages)-1).Draw(t, "message")]
			attempts := claims.Attempts{Count: rapid.IntRange(0, 3).Draw(t, "count")}
			if m.holder == a.name {
				m.attempts = attempts
			}
			w.do(t, a, claims.Command{Op: claims.Attempt, At: m.span.Last(), Attempts: attempts}, replica.NoTxn)
		},
		"share": func(t *rapid.T) { // whatever it says, it changes nothing else
			from := rapid.Int64Range(0, 80).Draw(t, "from")
			b := claims.NewSegmentBuilder(from)
			segment := b.Finish(from + rapid.Int64Range(1, 20).Draw(t, "offsets"))[0]
			op := rapid.SampledFrom([]claims.Op{claims.Share, claims.Share, claims.Unshare}).Draw(t, "op")
			w.do(t, w.anActor(t), claims.Command{Op: op, TopicID: "id", Segment: &segment}, replica.NoTxn)
		},
		"trim": func(t *rapid.T) {
			w.do(t, w.anActor(t), claims.Command{Op: claims.Trim, At: rapid.Int64Range(0, 80).Draw(t, "to")}, replica.NoTxn)
		},
		"snapshot": func(t *rapid.T) { // its parts reach the log among later records
			if len(w.unwritten) == 0 {
				by := w.anActor(t).name
				for _, part := range w.state.Snapshot(rapid.IntRange(100, 600).Draw(t, "part size")) {
					w.unwritten = append(w.unwritten, record{By: by, Snapshot: &part})
				}
				return
			}
			n := rapid.IntRange(1, len(w.unwritten)).Draw(t, "parts")
			for _, r := range w.unwritten[:n] {
				w.write(t, r, replica.NoTxn)
				if s, whole := w.assembler.Add(r.By, *r.Snapshot); whole {
					w.snapshots = append(w.snapshots, s)
				}
			}
			w.unwritten = w.unwritten[n:]
		},
		"": w.check,
	}
}

func (w *world) check(t *rapid.T) {
	g := w.machine.Groups[""]
	for _, m := range w.messages {
		at := m.span.Last()
		switch {
		case m.consumed > 1:
			t.Fatalf("message %d was consumed twice", at)
		case g.Done.Has(at) != (m.consumed == 1):
			t.Fatalf("message %d: settled is %v, consumed %d times", at, g.Done.Has(at), m.consumed)
		case m.consumed == 0 && (g.Held.By(at) != m.holder || g.Locked[at] != m.locks || g.Redeliveries[at] != m.returns || g.Attempts[at] != m.attempts):
			t.Fatalf("message %d: reducer has %q %d %v, model has %+v", at, g.Held.By(at), g.Locked[at], g.Redeliveries[at], *m)
		case m.consumed == 0 && w.machine.Trimmed > at:
			t.Fatalf("message %d was trimmed unconsumed", at)
		}
	}
	if !maps.EqualFunc(w.state.Owners, w.last, func(p replica.OwnerStatus, last int64) bool { return p.Last == last }) {
		t.Fatalf("owners are %v, want %v", w.state.Owners, w.last)
	}
}

// drain lets every process die, and a new one consume what is left.
func (w *world) drain(t *rapid.T) {
	for len(w.txns) > 0 {
		w.end(t, 0, false)
	}
	heir := w.newActor()
	for _, o := range slices.Sorted(maps.Keys(w.last)) {
		w.write(t, record{By: heir.name, Expire: &replica.Expiry{Owner: o, Last: w.last[o]}}, replica.NoTxn)
		w.evict(o)
	}
	w.claim(t, heir, w.messages, len(w.messages))
	w.settle(t, heir, claims.Ack, heir.believes, replica.NoTxn)
	w.check(t)
	for _, m := range w.messages {
		if m.consumed != 1 {
			t.Fatalf("message %d was lost", m.span.Last())
		}
	}
	g, end := w.machine.Groups[""], w.messages[len(w.messages)-1].span[1]
	if !slices.Equal(g.Done, claims.OffsetSet{{0, end}}) || len(g.Held)+len(g.Locked)+len(g.Redeliveries)+len(g.Keys)+len(g.Attempts)+len(g.Indexes)+len(w.machine.Txns) > 0 {
		t.Fatalf("with nothing pending the state is still %+v", *g)
	}
}

// checkSnapshots starts a reader from each snapshot, as if the log were trimmed there.
func (w *world) checkSnapshots(t *rapid.T) {
	const whole = 1 << 20
	want := string(w.state.Snapshot(whole)[0].Data)
	for _, from := range w.snapshots {
		s, err := replica.Restore[claims.Command, claims.Result](claims.New(), from)
		if err != nil {
			t.Fatal(err)
		}
		for offset := int(from.At); offset < len(w.log); offset++ {
			apply(t, s, offset, w.log[offset])
		}
		if got := string(s.Snapshot(whole)[0].Data); got != want {
			t.Fatalf("from the snapshot at %d:\n got %s\nwant %s", from.At, got, want)
		}
	}
}

func TestReducerFollowsTheModel(t *testing.T) {
	var snapshots, staleActs, lockedLost, outOfTurn int
	rapid.Check(t, func(t *rapid.T) {
		w := newWorld(t)
		t.Repeat(w.actions())
		snapshots, staleActs, lockedLost = snapshots+len(w.snapshots), staleActs+w.staleActs, lockedLost+w.lockedLost
		outOfTurn += w.outOfTurn
		w.checkSnapshots(t)
		w.drain(t)
	})
	t.Logf("%d snapshots, %d settlements by stalled owners, %d messages locked when their holder was evicted", snapshots, staleActs, lockedLost)
	if snapshots == 0 || staleActs == 0 || lockedLost == 0 || outOfTurn == 0 {
		t.Error("the runs left out a situation that they are there for")
	}
}
