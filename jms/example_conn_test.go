package jms_test

import (
	"context"
	"fmt"
	"time"

	"github.com/polyjms/polyjms/drivers/mem"
	"github.com/polyjms/polyjms/jms"
)

func ExampleWithCredentialsFunc() {
	ctx := context.Background()
	login := func(context.Context) (jms.Credentials, error) { // A real one asks a secret store, and caches the answer.
		return jms.Credentials{User: "billing", Secret: "token", Expiry: time.Now().Add(time.Hour)}, nil
	}
	conn := must(jms.Connect(ctx, mem.New(), jms.WithCredentialsFunc(login)))
	defer conn.Close(ctx)
	fmt.Println(conn.Ping(ctx))
	// Output: <nil>
}

func ExampleConn_Ping() {
	ctx := context.Background()
	conn := must(jms.Connect(ctx, mem.New()))
	report := func() { fmt.Println("ready:", conn.Ping(ctx) == nil, "alive:", conn.Err() == nil) }

	report()
	check(conn.Close(ctx))
	report()
	// Output:
	// ready: true alive: true
	// ready: false alive: false
}

func ExampleWithInterceptorFunc() {
	ctx := context.Background()
	conn := must(jms.Dial(ctx, "mem://eu-broker", jms.WithInterceptorFunc(func(host string) jms.Interceptor {
		return jms.Interceptor{Sent: func(to jms.Destination, err error) { fmt.Println("sent to", to, "on", host, err) }}
	})))
	defer conn.Close(ctx)
	session := must(conn.NewSession(ctx, jms.Transacted))

	check(session.Send(ctx, jms.Queue("orders"), &jms.Message{}))
	fmt.Println("committing on", conn.Host())
	check(session.Commit(ctx))
	// Output:
	// committing on eu-broker
	// sent to queue:orders on eu-broker <nil>
}
