package jmsotel

import (
	"maps"
	"slices"

	"github.com/polyjms/polyjms/jms"
)

// A carrier lets a propagator read and write a message's properties.
type carrier struct{ m *jms.Message }

func (c carrier) Get(key string) string {
	s, _ := c.m.Properties[key].(string)
	return s
}

func (c carrier) Set(key, value string) { c.m.SetProperty(key, value) }

func (c carrier) Keys() []string { return slices.Collect(maps.Keys(c.m.Properties)) }
