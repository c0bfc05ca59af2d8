package unsettled

import (
	"maps"
	"math/rand/v2"
	"testing"

	"github.com/polyjms/polyjms/jms/driver"
)

func TestATableAgreesWithAMap(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var table Table[int]
	model := map[driver.Tag]int{}
	var last driver.Tag
	for step := range 20_000 {
		if random.IntN(8) == 0 {
			last += 1 + driver.Tag(random.IntN(2))
			table.Add(last, step)
			model[last] = step
		}
		tag := last + 1 - driver.Tag(random.IntN(20))
		want, held := model[tag]
		if among := table.Among([]driver.Tag{tag}); (len(among) == 1) != held {
			t.Fatalf("step %d: Among(%d) gave %v", step, tag, among)
		}
		look := table.Get
		if random.IntN(2) == 0 {
			look = table.Take
			delete(model, tag)
		}
		if got, ok := look(tag); got != want || ok != held || table.Len() != len(model) {
			t.Fatalf("step %d: tag %d gave %d, %v, want %d, %v", step, tag, got, ok, want, held)
		}
	}
	if got := maps.Collect(table.All()); !maps.Equal(got, model) {
		t.Errorf("got %v, want %v", got, model)
	}
}

func TestOneOldDeliveryKeepsNoLaterOnes(t *testing.T) {
	var table Table[int]
	table.Add(1, 0)
	for tag := driver.Tag(2); tag < 10_000; tag++ {
		table.Add(tag, 0)
		table.Take(tag)
	}
	if n := cap(table.slots); n > 16 {
		t.Errorf("%d slots for one delivery", n)
	}
}
