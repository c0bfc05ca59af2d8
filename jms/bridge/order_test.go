package bridge_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/polyjms/polyjms/jms"
	"github.com/polyjms/polyjms/jms/bridge"
	"github.com/polyjms/polyjms/jms/driver"
)

func TestDryRunWarnsOfGroupOrder(t *testing.T) {
	const spread, dies, twice, counted, source, full = "several consumers of the target", "dies in a commit", "quick succession", "matters: 1.", "only consumer", "nearly full"
	for name, c := range map[string]struct {
		near, far string   // what they declare
		groups    []string // of the waiting messages
		batch     int
		want      []string
	}{
		"no groups":        {far: "group.order", groups: []string{""}},
		"nothing to see":   {far: "group.order", want: []string{spread}},
		"weaker target":    {far: "group.order", groups: []string{"", "a"}, want: []string{spread, counted, full}},
		"weaker source":    {near: "group.order", groups: []string{"a"}, batch: 1, want: []string{counted, source}},
		"in a commit":      {far: "group.order.commit", want: []string{dies}},
		"as on the source": {near: "group.order.commit", far: "group.order.commit"},
		"returned":         {far: "group.order.returned", want: []string{twice}},
	} {
		t.Run(name, func(t *testing.T) {
			withRig(t, func(r *rig) {
				r.src.info.Differences, r.dst.info.Differences = []driver.Difference{{ID: c.near}}, []driver.Difference{{ID: c.far}}
				for _, group := range c.groups {
					r.src.send(orders, &jms.Message{GroupID: group})
				}
				plans, err := r.build(bridge.Config{Routes: []bridge.Route{{From: orders}}, Batch: c.batch}).DryRun(r.ctx)
				check(r, err)
				if len(c.want) > 0 {
					wantText(r, plans[0].Notes, c.want...)
				}
				got := 0
				for _, note := range plans[0].Notes {
					if strings.Contains(note, " group") {
						got++
					}
				}
				if got != len(c.want) {
					r.Errorf("got the notes %q, want %d on groups", plans[0].Notes, len(c.want))
				}
			})
		})
	}
}

func TestDryRunListsAnotherReasonForGroupOrder(t *testing.T) {
	rarely, always := driver.Difference{ID: "group.order", Reason: "after a crash"}, driver.Difference{ID: "group.order", Reason: "always"}
	for near, want := range map[driver.Difference][]driver.Difference{rarely: {always}, always: nil} {
		withRig(t, func(r *rig) {
			r.src.info.Differences, r.dst.info.Differences = []driver.Difference{near}, []driver.Difference{always}
			plans, err := r.build(bridge.Config{Routes: []bridge.Route{{From: orders}}}).DryRun(r.ctx)
			check(r, err)
			if got := plans[0].Differences; !slices.Equal(got, want) {
				r.Errorf("from a source with %v: got %v, want %v", near, got, want)
			}
		})
	}
}
