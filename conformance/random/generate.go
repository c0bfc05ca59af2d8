package random

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/polyjms/polyjms/conformance/random/internal/model"
	"github.com/polyjms/polyjms/conformance/random/internal/program"
)

// A generator writes a program while it plays it on the model, so that most
// calls have something to work on. The program depends on the seed alone.
type generator struct {
	*rand.Rand
	model *model.Model
	namer program.Namer
	ops   program.Program
	made  map[program.Kind][]program.Op // the operations that succeeded

	// Each program has only some of the features, so that it goes deep into those.
	dests                             []program.Destination
	modes                             []program.Mode
	prefetches                        []int
	priorities, selectors, expiry     bool
	durable, shared, volatile, pauses bool
}

func generate(seed uint64) program.Program {
	g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), model: model.New(nil), namer: program.Namer{}, made: map[program.Kind][]program.Op{}}
	q1, q2 := program.Destination{Name: "q1"}, program.Destination{Name: "q2"}
	t1, t2 := program.Destination{Name: "t1", Topic: true}, program.Destination{Name: "t2", Topic: true}
	g.dests = pick(g, [][]program.Destination{{q1}, {q1}, {q1}, {t1}, {t1}, {q1, t1}, {q1, q2}, {t1, t1, t2}}...)
	for range 3 {
		g.modes = append(g.modes, pick(g, program.Auto, program.DupsOK, program.Client, program.Client,
			program.Individual, program.Individual, program.Transacted, program.Transacted, program.Transacted))
	}
	for range 2 {
		g.prefetches = append(g.prefetches, pick(g, 0, 0, 0, program.Adaptive, program.Adaptive, 1, 2, 100))
	}
	g.priorities, g.selectors, g.expiry = g.chance(50), g.chance(40), g.chance(15)
	g.durable, g.shared, g.volatile, g.pauses = g.chance(75), g.chance(50), g.chance(15), g.chance(15)

	for length := 25 + g.IntN(50); len(g.ops) < length; {
		g.next()
	}
	return g.ops
}

func pick[T any](g *generator, from ...T) T { return from[g.IntN(len(from))] }

func (g *generator) chance(percent int) bool { return g.IntN(100) < percent }

func (g *generator) add(op program.Op) (succeeded bool) {
	op = g.namer.Name(op)
	g.ops = append(g.ops, op)
	if !g.model.Judges(op) || g.model.Play(op).Result != program.OK {
		return false
	}
	g.made[op.Kind] = append(g.made[op.Kind], op)
	return true
}

// maker finds the operation of a kind that made the named thing.
func (g *generator) maker(kind program.Kind, name string) program.Op {
	return g.made[kind][slices.IndexFunc(g.made[kind], func(op program.Op) bool { return op.Name == name })]
}

func (g *generator) open(kind program.Kind) []program.Op {
	return slices.DeleteFunc(slices.Clone(g.made[kind]), func(op program.Op) bool { return !g.model.IsOpen(op.Name) })
}

// some picks an open connection, session or consumer, and now and then a closed one.
func (g *generator) some(kind program.Kind) program.Op {
	for len(g.open(kind)) == 0 {
		g.create(kind)
	}
	if g.chance(3) {
		return pick(g, g.made[kind]...)
	}
	return pick(g, g.open(kind)...)
}

func (g *generator) create(kind program.Kind) {
	switch kind {
	case program.Connect:
		op := program.Op{Kind: kind}
		if g.durable && g.hasTopic() {
			op.ClientID = pick(g, "A", "A", "A", "B", "")
		}
		g.add(op)
	case program.NewSession:
		g.add(program.Op{Kind: kind, On: g.some(program.Connect).Name, Mode: pick(g, g.modes...)})
	default:
		g.consumer()
	}
}

func (g *generator) hasTopic() bool { return g.dests[len(g.dests)-1].Topic }

func (g *generator) next() {
	on := func(kind, target program.Kind) func() {
		return func() { g.add(program.Op{Kind: kind, On: g.some(target).Name}) }
	}
	// grow makes one more of a kind, or closes one if there are enough.
	grow := func(kind program.Kind, enough int) func() {
		if len(g.open(kind)) >= enough {
			return on(program.Close, kind)
		}
		return func() { g.create(kind) }
	}
	when := func(feature bool, weight int) int {
		if feature {
			return weight
		}
		return 0
	}
	moves := []struct {
		weight int
		do     func()
	}{
		{20, g.sends}, {24, g.receives}, {18, g.settle},
		{3, grow(program.Connect, 3)}, {6, grow(program.NewSession, 4)}, {11, grow(program.NewConsumer, 4)},
		{1, on(program.Close, program.Connect)}, {4, on(program.Close, program.NewSession)}, {7, on(program.Close, program.NewConsumer)},
		{1, on(pick(g, program.Commit, program.Rollback, program.Recover), program.NewSession)},
		{when(!g.dests[0].Topic, 4), g.browse},
		{when(g.durable && g.hasTopic(), 4), g.unsubscribe},
		{when(g.durable && g.hasTopic(), 8), g.reopen},
		{when(g.expiry, 3), func() { g.add(program.Op{Kind: program.Outlive}) }},
		{when(g.pauses, 5), on(pick(g, program.Stop, program.Start, program.Start), program.Connect)},
	}
	total := 0
	for _, move := range moves {
		total += move.weight
	}
	n := g.IntN(total)
	for _, move := range moves {
		if n -= move.weight; n < 0 {
			move.do()
			return
		}
	}
}

func (g *generator) selector() program.Selector {
	if g.selectors && g.chance(50) {
		return program.Selector(g.IntN(program.Selectors))
	}
	return 0
}

func (g *generator) subscriptionName() string { return pick(g, "x", "x", "x", "y") }

func (g *generator) consumer() {
	op := program.Op{Kind: program.NewConsumer, Dest: pick(g, g.dests...)}
	op.Selector = g.selector()
	if op.Dest.Topic {
		op.Durable, op.Shared = g.durable && g.chance(70), g.shared && g.chance(60)
		op.NoLocal = !op.Shared && g.chance(15)
		if op.Durable || op.Shared {
			op.Subscription = g.subscriptionName()
		}
		// Returning to a subscription is rare unless it is meant.
		if earlier := g.made[program.NewConsumer]; len(earlier) > 0 && g.chance(45) {
			op = pick(g, earlier...)
		}
	}
	op.On, op.Prefetch = g.some(program.NewSession).Name, pick(g, g.prefetches...)
	g.add(op)
}

// reopen closes a consumer, lets a backlog build and comes back, perhaps with
// another definition.
func (g *generator) reopen() {
	op := g.some(program.NewConsumer)
	g.add(program.Op{Kind: program.Close, On: op.Name})
	g.sends()
	switch g.IntN(6) {
	case 0:
		op.Selector = program.Selector(g.IntN(program.Selectors))
	case 1:
		op.NoLocal = op.Dest.Topic && !op.Shared && !op.NoLocal
	case 2:
		if other := pick(g, g.dests...); other.Topic == op.Dest.Topic {
			op.Dest = other
		}
	}
	if !g.model.IsOpen(op.On) || g.chance(30) {
		op.On = g.some(program.NewSession).Name
	}
	g.add(op)
}

func (g *generator) sends() {
	session, dest := g.some(program.NewSession), pick(g, g.dests...)
	if dest.Topic && len(g.made[program.NewConsumer]) == 0 {
		g.consumer()
	}
	for range pick(g, 1, 1, 2, 3, 5) {
		m := program.Message{Priority: program.DefaultPriority}
		if g.priorities {
			m.Priority = pick(g, 4, 4, 0, 9, g.IntN(10))
		}
		if g.selectors {
			m.Color, m.Size = pick(g, "", "red", "red", "blue"), int8(g.IntN(4))
		}
		if g.expiry {
			m.TTL = pick[time.Duration](g, 0, program.Brief, program.Brief, program.Long)
		}
		// The catalogue does not promise these to a subscription with no consumer.
		m.NonPersistent = g.volatile && !dest.Topic && g.chance(50)
		g.add(program.Op{Kind: program.Send, On: session.Name, Dest: dest, Message: m})
	}
	if session.Mode == program.Transacted && g.chance(60) {
		g.add(program.Op{Kind: program.Commit, On: session.Name})
	}
}

func (g *generator) receives() {
	consumer := g.some(program.NewConsumer).Name
	for range pick(g, 1, 1, 2, 3) {
		if !g.add(program.Op{Kind: program.Receive, On: consumer, Wait: g.chance(40)}) {
			return
		}
	}
}

// settle ends or undoes some work of a session that has received lately.
func (g *generator) settle() {
	receipts := g.made[program.Receive]
	if len(receipts) == 0 {
		g.receives()
		return
	}
	receipt := pick(g, receipts[max(0, len(receipts)-4):]...)
	session := g.maker(program.NewSession, g.maker(program.NewConsumer, receipt.On).On)
	switch {
	case !g.model.IsOpen(session.Name) && g.chance(80):
	case session.Mode == program.Transacted && g.chance(90):
		g.add(program.Op{Kind: pick(g, program.Commit, program.Rollback), On: session.Name})
	case g.chance(55):
		g.add(program.Op{Kind: program.Ack, On: receipt.Name})
	default:
		g.add(program.Op{Kind: program.Recover, On: session.Name})
	}
}

func (g *generator) browse() {
	g.add(program.Op{Kind: program.Browse, On: g.some(program.NewSession).Name, Dest: g.dests[0], Source: program.Source{Selector: g.selector()}})
}

func (g *generator) unsubscribe() {
	g.add(program.Op{Kind: program.Unsubscribe, On: g.some(program.NewSession).Name, Source: program.Source{Subscription: g.subscriptionName()}})
}
