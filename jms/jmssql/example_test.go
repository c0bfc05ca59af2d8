package jmssql_test

import (
	"context"
	"database/sql"
	"errors"
	"log"

	"github.com/polyjms/polyjms/jms"
	"github.com/polyjms/polyjms/jms/jmssql"
)

// The program opens these, with a database driver and a broker driver of its choice. The
// examples here therefore do not run: internal/test/sqltest has one that does.
var (
	db   *sql.DB
	conn *jms.Conn
)

func ExampleStore_Send() {
	ctx, store := context.Background(), jmssql.New(db, jmssql.Postgres)
	if err := store.Migrate(ctx); err != nil {
		log.Fatal(err)
	}
	go func() { log.Print(store.Relay(ctx, conn)) }()

	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		log.Fatal(err)
	}
	// The application's own statements go here, in the same transaction.
	if err := store.Send(ctx, tx, jms.Queue("payments"), &jms.Message{Body: jms.Text("pay 5"), GroupID: "alice"}); err != nil {
		log.Fatal(errors.Join(err, tx.Rollback()))
	}
	if err := tx.Commit(); err != nil {
		log.Fatal(err)
	}
}

func ExampleStore_Once() {
	store := jmssql.New(db, jmssql.Postgres)
	book := store.Once("ledger", func(ctx context.Context, tx *sql.Tx, m *jms.Message) error {
		if _, err := tx.ExecContext(ctx, "INSERT INTO ledger (account) VALUES ($1)", m.GroupID); err != nil {
			return err
		}
		return store.Send(ctx, tx, jms.Queue("receipts"), &jms.Message{Body: m.Body})
	})
	if err := conn.Serve(context.Background(), jms.Queue("payments"), book); err != nil {
		log.Fatal(err)
	}
}
