package javaconf

import (
	"time"

	"github.com/polyjms/polyjms/jms"
)

const corePort = "61616"

var (
	artemis = &dialect{name: "Artemis", port: corePort, read: readArtemis}
	// unknownClient is for tcp://host:port with no options, which both ActiveMQ clients take.
	unknownClient = &dialect{name: "Artemis or Classic", port: corePort, read: func(t *translation) {
		t.credentials("", "")
		t.differs("polyjms speaks AMQP 1.0. Artemis does so on its usual port too; Classic needs its AMQP port, usually 5672.")
		t.differs("Java does not restore a lost connection with this URL; polyjms does, without limit.")
		t.differs("polyjms moves a message to the queue DLQ after 10 deliveries, whatever the broker's dead-letter settings.")
	}}
)

func readArtemis(t *translation) {
	t.differs("Java speaks Core, and polyjms AMQP 1.0, which the broker's acceptor must allow, as the stock one on 61616 does.")
	t.differs("Java leaves redelivery to the broker's address settings; polyjms moves a message to the queue DLQ after 10 deliveries.")
	t.credentials("user", "password")
	t.clientID("clientID", "clientId")

	durable, nonDurable := t.take("blockOnDurableSend"), t.take("blockOnNonDurableSend")
	waits, given := durable.flag()
	always, _ := nonDurable.flag()
	t.sendMode(always, given && !waits, durable, nonDurable)

	window := t.take("consumerWindowSize")
	switch n, ok := window.number(-1); {
	case !ok:
	case n < 0:
		window.ignore("what a consumer fetches ahead is always bounded")
	case n == 0:
		t.query.Set("prefetch", "0")
		window.apply("consumers fetch nothing ahead")
	default:
		t.options = append(t.options, jms.WithLimits(jms.Limits{PrefetchBytes: n}))
		window.apply("a consumer fetches up to about %d bytes ahead", n)
	}

	t.connectTimeout("connect-timeout-millis")
	t.idleTimeout("connectionTTL")
	t.reconnection(backOff{
		attempts: "reconnectAttempts", delay: "retryInterval", maxDelay: "maxRetryInterval", multiplier: "retryIntervalMultiplier",
		first: 2 * time.Second, most: 2 * time.Second, factor: 1,
	})
	ha := t.take("ha", "HA")
	if on, ok := ha.flag(); ok {
		if ha.apply("the listed hosts are used, and a backup that the broker announces"); on && len(t.hosts) > 1 {
			ha.apply("a lost connection is restored to any listed host, or to a backup that the broker has announced")
		} else if on {
			ha.ignore("the broker announces a backup only if it runs when the connection opens: list both, as in (tcp://primary:61616,tcp://backup:61616)")
			t.differs("Java learns of a backup at any time; polyjms fails over to an unlisted backup only if that was running when the connection opened.")
		}
	}

	t.switchTLS(t.take("sslEnabled"))
	t.readTLS(tlsNames{
		keyStore: "keyStorePath", keyStorePassword: "keyStorePassword", keyPassword: "keyPassword", alias: "keyStoreAlias",
		trustStore: "trustStorePath", trustStorePassword: "trustStorePassword",
		types:    "keyStoreType trustStoreType keyStoreProvider trustStoreProvider",
		trustAll: "trustAll", verifyHost: "verifyHost", serverName: "sniHost", protocols: "enabledProtocols", ciphers: "enabledCipherSuites",
	})
	t.judge(artemisRules)
}

var artemisRules = []optionRule{
	only("false", "pre-acknowledged messages may be lost, and polyjms has no such mode", "preAcknowledge"),
	met(safeAcks, "blockOnAcknowledge"),
	only("false", "set Message.GroupID", "autoGroup"),
	only("false", "only one connection at a time may hold a client id", "enableSharedClientID"),
	only("false", "names are used as they are: write the prefix into each", "enable1xPrefixes"),
	only("false", noTunnel, "httpEnabled httpUpgradeEnabled useServlet"),
	only("false", "for a proxy use jms.WithDialer", "socksEnabled"),
	only("false", "the JVM's stores are out of reach: give keyStorePath and trustStorePath", "useDefaultSslContext"),
	only("false", "masked passwords cannot be decoded: supply the plain value", "activemq.usemaskedpassword"),
	only("-1", "polyjms does not limit rates", "consumerMaxRate producerMaxRate"),
	met(noJavaObjects, "deserializationAllowList deserializationDenyList deserializationWhiteList deserializationBlackList"),
	met("the URL's TLS options are the only ones", "forceSSLParameters"),
	met("the broker confirms every persistent send; one that a lost connection leaves in doubt is reported, and not sent again", "confirmationWindowSize"),
	unsupported("set Message.GroupID", "groupID"),
	unsupported("masked passwords cannot be decoded: supply the plain value", "passwordCodec activemq.passwordcodec"),
	unsupported("revocation is not checked: do that in a tls.Config for jms.WithTLS", "crlPath crcOptions ocspResponderURL"),
	unsupported("for a proxy or a local address use jms.WithDialer", "socks* localAddress localPort"),
	unsupported(noJavaClasses, "incomingInterceptorList outgoingInterceptorList trustManagerFactoryPlugin protocolManagerFactoryStr sslContext"),
	only("CF", "XA is not supported, and the other types need no option", "type"),
	harmless(byContext, "callTimeout callFailoverTimeout onMessageCloseTimeout"),
	harmless(dialOnce, "initialConnectAttempts failoverOnInitialConnection"),
	harmless(listedHosts, "useTopologyForLoadBalancing connectionLoadBalancingPolicyClassName"),
	harmless("a connection is restored however it was lost", "failoverOnServerShutdown"),
	harmless("each attempt to reconnect tries every host", "failoverAttempts"),
	harmless("connectionTTL sets the heartbeat", "clientFailureCheckPeriod"),
	harmless("it concerns the Core protocol only", `minLargeMessageSize compressLargeMessage compressLargeMessages compressionLevel
		cacheLargeMessagesClient producerWindowSize initialMessagePacketSize dupsOKBatchSize transactionBatchSize ackBatchSize`),
	harmless(javaTuning, `name cacheDestinations useGlobalPools threadPoolMaxSize scheduledThreadPoolMaxSize ignoreJTA tcpNoDelay
		tcpSendBufferSize tcpReceiveBufferSize writeBufferLowWaterMark writeBufferHighWaterMark batchDelay directDeliver useNio useEpoll
		useKQueue useGlobalWorkerPool useNioGlobalWorkerPool remotingThreads nioRemotingThreads sslProvider`),
}
