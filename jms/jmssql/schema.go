package jmssql

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"

	"github.com/polyjms/polyjms/internal/ctxtime"
)

// tableVersion is the version of the tables. A later release must migrate those of each earlier one.
const tableVersion = 1

// ErrNewerVersion reports tables, or a message in the outbox, that a later release has written.
// They are left as they are.
var ErrNewerVersion = errors.New("written by a later release of polyjms, so upgrade this program")

// schema returns the statements that create the tables. Each may be repeated, and the last
// records the version.
//
// The outbox is read by (parked, destination, id), so neither parked rows nor another
// destination's backlog are ever scanned. PostgreSQL has no other index that its planner could
// prefer. Its autovacuum is set to run after a fixed number of deletions, whatever the table's
// size, and not to take the exclusive lock that shrinks a table.
func (q *statements) schema() []string {
	var outbox, inbox, state string
	switch q.dialect {
	case Postgres:
		outbox = `(
  id bigint GENERATED ALWAYS AS IDENTITY,
  parked smallint NOT NULL DEFAULT 0,
  destination text COLLATE "C" NOT NULL,
  enqueued_at bigint NOT NULL,
  size bigint NOT NULL,
  format integer NOT NULL,
  headers bytea NOT NULL,
  body bytea,
  reason bytea,
  PRIMARY KEY (parked, destination, id)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000, vacuum_index_cleanup = on, vacuum_truncate = off)`
		inbox = `(
  consumer bytea NOT NULL,
  message_key bytea NOT NULL,
  expires_at bigint NOT NULL,
  PRIMARY KEY (consumer, message_key)
) WITH (autovacuum_vacuum_scale_factor = 0.02)`
	case MySQL:
		outbox = `(
  id bigint NOT NULL AUTO_INCREMENT PRIMARY KEY,
  parked smallint NOT NULL DEFAULT 0,
  destination varbinary(300) NOT NULL,
  enqueued_at bigint NOT NULL,
  size bigint NOT NULL,
  format integer NOT NULL,
  headers longblob NOT NULL,
  body longblob,
  reason blob,
  KEY by_destination (parked, destination, id)
) ENGINE = InnoDB`
		inbox = `(
  consumer varbinary(255) NOT NULL,
  message_key varbinary(255) NOT NULL,
  expires_at bigint NOT NULL,
  PRIMARY KEY (consumer, message_key),
  KEY by_expiry (expires_at)
) ENGINE = InnoDB`
		state = " ENGINE = InnoDB"
	case SQLite:
		outbox = `(
  id integer PRIMARY KEY AUTOINCREMENT,
  parked integer NOT NULL DEFAULT 0,
  destination text NOT NULL,
  enqueued_at integer NOT NULL,
  size integer NOT NULL,
  format integer NOT NULL,
  headers blob NOT NULL,
  body blob,
  reason blob,
  UNIQUE (parked, destination, id)
)`
		inbox = `(
  consumer blob NOT NULL,
  message_key blob NOT NULL,
  expires_at integer NOT NULL,
  PRIMARY KEY (consumer, message_key)
) WITHOUT ROWID`
	}
	state = `(
  id integer NOT NULL PRIMARY KEY,
  version integer NOT NULL,
  lease_owner varchar(64) NOT NULL DEFAULT '',
  lease_until bigint NOT NULL DEFAULT 0,
  lease_renewals bigint NOT NULL DEFAULT 0
)` + state
	const create = "CREATE TABLE IF NOT EXISTS "
	all := []string{create + q.outbox + " " + outbox, create + q.inbox + " " + inbox}
	if q.dialect != MySQL {
		all = append(all, "CREATE INDEX IF NOT EXISTS "+q.inboxIndex+" ON "+q.inbox+" (expires_at)")
	}
	return append(all, create+q.state+" "+state, q.insertIfAbsent(q.state, fmt.Sprintf("(id, version) VALUES (1, %d)", tableVersion)))
}

// insertIfAbsent returns an INSERT that changes no row if the key is taken. MySQL's ON
// DUPLICATE KEY would not do, since the option clientFoundRows makes it count that row.
func (q *statements) insertIfAbsent(table, values string) string {
	if q.dialect == MySQL {
		return "INSERT IGNORE INTO " + table + " " + values
	}
	return "INSERT INTO " + table + " " + values + " ON CONFLICT DO NOTHING"
}

// Schema returns the SQL script that [Store.Migrate] runs, for those who run their own migrations.
func (s *Store) Schema() (string, error) {
	if s.err != nil {
		return "", s.err
	}
	return strings.Join(s.sql.schema(), ";\n\n") + ";\n", nil
}

// migrateAttempts bounds how often Migrate meets a busy database or a deadlock. With their
// pauses the attempts take about 10 s.
const migrateAttempts = 8

// Migrate creates the tables, unless they exist. Any number of processes may call it at once.
// If the tables are up to date it only reads. Those of a later release give [ErrNewerVersion].
func (s *Store) Migrate(ctx context.Context) error {
	if s.err != nil {
		return s.err
	}
	for attempt := 1; ; attempt++ {
		err := s.checkVersion(ctx)
		if err != nil && !errors.Is(err, ErrNewerVersion) {
			if err = s.createTables(ctx); err == nil {
				err = s.checkVersion(ctx)
			}
		}
		if attempt == migrateAttempts || classify(err) != contention || !ctxtime.Sleep(ctx, backoff(attempt)) {
			return opError("migrate", err)
		}
	}
}

func (s *Store) checkVersion(ctx context.Context) error {
	var version int
	err := s.db.QueryRowContext(ctx, "SELECT version FROM "+s.sql.state+" WHERE id = 1").Scan(&version)
	switch {
	case err != nil:
		return fmt.Errorf("read the version in %s, which Store.Migrate creates: %w", s.sql.state, err)
	case version > tableVersion:
		return fmt.Errorf("the tables have version %d, and were %w", version, ErrNewerVersion)
	}
	return nil
}

func (s *Store) createTables(ctx context.Context) error {
	script := s.sql.schema()
	if s.sql.dialect != Postgres {
		for _, statement := range script {
			if _, err := s.exec(ctx, statement); err != nil {
				return err
			}
		}
		return nil
	}
	// PostgreSQL's IF NOT EXISTS fails in a race, so creators take turns. The key spells "polyjms".
	tx, err := s.db.BeginTx(ctx, &sql.TxOptions{Isolation: sql.LevelReadCommitted})
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }()
	for _, statement := range append([]string{"SELECT pg_advisory_xact_lock(31647709075762547)"}, script...) {
		if _, err := tx.ExecContext(ctx, statement); err != nil {
			return err
		}
	}
	return tx.Commit()
}
