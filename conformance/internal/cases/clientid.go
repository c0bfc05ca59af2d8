package cases

import (
	"github.com/polyjms/polyjms/conformance/internal/rig"
	"github.com/polyjms/polyjms/jms"
)

var clientIDs = []Case{{
	ID:  "clientid.unique",
	Doc: "`Dial` gives `ErrInvalidClientID` for an id that an open connection has, and succeeds once that one has closed.",
	Run: func(t *rig.T) {
		first := t.Dial(t.As("a"))
		t.Is("dialling with a taken id", errorOf(t.TryDial(t.As("a"))), jms.ErrInvalidClientID)
		t.Do(first.Ping)
		t.Check(!first.Reported(jms.EventLost), "the connection that held the id was thrown out")
		t.Do(first.Close)
		t.Dial(t.As("a"))
	},
}}
