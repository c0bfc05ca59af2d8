package devbroker

import (
	"context"

	"github.com/Azure/go-amqp"
)

const (
	artemisVersion = "2.57.0"
	classicVersion = "6.3.3"
)

var artemis = broker{
	name:  "artemis",
	ports: []string{"amqp"},
	launch: func(ctx context.Context, n *node) error {
		jvm, err := n.jvm(ctx, "768m",
			artifact{"org.apache.artemis", "artemis-jakarta-server", artemisVersion},
			artifact{"org.apache.artemis", "artemis-amqp-protocol", artemisVersion})
		if err != nil {
			return err
		}
		return n.spawn(serverProcess, jvm.with(
			"-Djava.security.auth.login.config="+n.path("etc", "login.config"),
			"-Dorg.slf4j.simpleLogger.log.org.apache.activemq.audit=off",
			n.path("etc", "Artemis.java")))
	},
	probe: probeAMQP,
	exports: func(n *node) []Export {
		return []Export{
			{"JMS_ARTEMIS_URL", admin.url("amqp", n.addr("amqp"))},
			{"JMS_ARTEMIS_APP_URL", app.url("amqp", n.addr("amqp"))},
		}
	},
}

var classic = broker{
	name:  "classic",
	ports: []string{"amqp", "openwire"},
	launch: func(ctx context.Context, n *node) error {
		jvm, err := n.jvm(ctx, "512m",
			artifact{"org.apache.activemq", "activemq-broker", classicVersion},
			artifact{"org.apache.activemq", "activemq-amqp", classicVersion},
			artifact{"org.apache.activemq", "activemq-kahadb-store", classicVersion})
		if err != nil {
			return err
		}
		return n.spawn(serverProcess, jvm.with(n.path("etc", "Classic.java")))
	},
	probe: probeAMQP,
	exports: func(n *node) []Export {
		return []Export{
			{"JMS_CLASSIC_URL", admin.url("amqp", n.addr("amqp"))},
			{"JMS_CLASSIC_OPENWIRE_URL", "tcp://" + n.addr("openwire")},
		}
	},
}

// probeAMQP opens an AMQP 1.0 connection and a session as the admin user.
func probeAMQP(ctx context.Context, n *node) error {
	conn, err := amqp.Dial(ctx, admin.url("amqp", n.addr("amqp")), nil)
	if err != nil {
		return err
	}
	defer conn.Close()
	session, err := conn.NewSession(ctx, nil)
	if err != nil {
		return err
	}
	return session.Close(ctx)
}
