package jms_test

import (
	"crypto/rand"
	"strings"
	"testing"
	"time"

	"github.com/polyjms/polyjms/drivers/mem"
	"github.com/polyjms/polyjms/jms"
)

func TestDialNamesTheCauseAndNeverThePassword(t *testing.T) {
	const password = "s3cret"
	for url, says := range map[string]string{
		"u:s3cret@localhost:5672":             "scheme",
		"nope://u:s3cret@h":                   `no driver has the scheme "nope"`,
		"mem://u:s3cret/x@h":                  "%2F",
		"mem://u:1?s3cret@h":                  "%3F",
		"mem://u:s3cret%@h":                   "%25",
		"mem://u:s3cret":                      "host 1",
		"mem://u:s3cret@h?clientId=a":         `the nearest known one is "clientID"`,
		"mem://u:s3cret@h?prefech=1":          `the nearest known one is "prefetch"`,
		"mem://h?password=s3cret":             `unknown URL option "password"`,
		"mem://h?clientID=a&s3cret":           "name=value",
		"mem://h?heartbeat=10":                "heartbeat must be a duration",
		"mem://h?useAsyncSend=yes":            "true or false",
		"mem://h?prefetch=-1":                 "negative",
		"mem://h?clientID=a&clientID=b":       "more than once",
		"mem://h?clientID=a;password=s3cret":  "join them with &",
		"mem://u:s3cret@h?tlsSkipVerify=true": "without TLS",
	} {
		_, err := jms.Dial(t.Context(), url)
		if err == nil || !strings.Contains(err.Error(), says) || strings.Contains(err.Error(), password) {
			t.Errorf("Dial(%q) = %v, want an error that says %s", url, err, says)
		}
	}
}

func TestDialRefusesBadOptions(t *testing.T) {
	for says, option := range map[string]jms.DialOption{
		"Limits":          jms.WithLimits(jms.Limits{MessageSize: -1}),
		"Multiplier":      jms.WithRedelivery(jms.RedeliveryPolicy{Multiplier: 0.5}),
		"not supported":   jms.WithRedelivery(jms.RedeliveryPolicy{RejectToBroker: true}),
		"ReconnectPolicy": jms.WithReconnect(jms.ReconnectPolicy{Delay: -time.Second}),
		"client id":       jms.WithClientID(strings.Repeat("x", 256)),
		"heartbeat":       jms.WithHeartbeat(10),
	} {
		if _, err := jms.Dial(t.Context(), "mem://", option); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("got %v, want an error that says %s", err, says)
		}
	}
}

func TestOptionsOverrideTheURL(t *testing.T) {
	for want, opts := range map[string][]jms.DialOption{"a@b": nil, "mine": {jms.WithClientID("mine")}} {
		conn := must(jms.Dial(t.Context(), " MEM://options?jms.clientID=a%40b\n", opts...))
		if conn.ClientID() != want {
			t.Errorf("client id %q, want %q", conn.ClientID(), want)
		}
		check(conn.Close(t.Context()))
	}
}

func TestAPolicyKeepsWhatItLeavesToTheURL(t *testing.T) {
	ctx, name, failed := t.Context(), rand.Text(), make(chan struct{})
	conn := must(jms.Dial(ctx, "mem://"+name+"?maxDeliveries=1&deadLetterQueue=dead&reconnect=false",
		jms.WithRedelivery(jms.RedeliveryPolicy{Delay: -1}), jms.WithReconnect(jms.ReconnectPolicy{Timeout: time.Minute}),
		jms.WithEvents(func(e jms.Event) {
			if e.Kind == jms.EventRestored {
				t.Error("it reconnected")
			}
			if e.Kind == jms.EventRestored || e.Kind == jms.EventFailed {
				close(failed)
			}
		})))
	defer conn.Close(ctx)
	s := must(conn.NewSession(ctx, jms.ClientAck))
	check(s.Send(ctx, inbox, textMessage("poison")))
	must(must(s.NewConsumer(ctx, inbox)).Receive(ctx))
	check(s.Recover(ctx))
	if _, err := must(s.NewConsumer(ctx, jms.Queue("dead"))).TryReceive(ctx); err != nil {
		t.Errorf("nothing is on the URL's dead-letter queue: %v", err)
	}
	mem.Named(name).Cut()
	<-failed
}
