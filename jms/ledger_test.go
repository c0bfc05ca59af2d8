package jms

import (
	"math/rand/v2"
	"slices"
	"testing"
)

// The ledger must agree, after any moves, with a plain slice in delivery order.
func TestLedgerMatchesModel(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 0))
		var l ledger
		var model []*held
		want := map[*held]state{}
		for step := range 200 {
			if len(model) == 0 || random.IntN(3) == 0 {
				h := &held{size: random.IntN(100)}
				l.add(h)
				model, want[h] = append(model, h), waiting
			} else {
				h, to := model[random.IntN(len(model))], state(random.IntN(int(lost)+1))
				if l.move(h, to); !want[h].final() {
					want[h] = to
				}
			}
			for s := waiting; !s.final(); s++ {
				in := slices.DeleteFunc(slices.Clone(model), func(h *held) bool { return want[h] != s })
				bytes := 0
				for _, h := range in {
					bytes += h.size
				}
				if !slices.Equal(l.appendIn(nil, s), in) || l.bytes[s] != bytes {
					t.Fatalf("seed %d, step %d: the deliveries in state %d differ from the model's", seed, step, s)
				}
				// Asking only now and then leaves the cursor stale, as real use does.
				if s == waiting && random.IntN(2) == 0 && l.first() != append(in, nil)[0] {
					t.Fatalf("seed %d, step %d: first is not the earliest waiting delivery", seed, step)
				}
			}
			owned := slices.DeleteFunc(slices.Clone(model), func(h *held) bool { return want[h].final() })
			if !slices.Equal(slices.Collect(l.all()), owned) || l.empty() != (len(owned) == 0) {
				t.Fatalf("seed %d, step %d: the ledger does not list what is owned", seed, step)
			}
		}
	}
}
