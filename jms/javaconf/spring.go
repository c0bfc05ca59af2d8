package javaconf

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/polyjms/polyjms/jms"
)

var springBrokers = []string{"artemis", "activemq", "rabbitmq", "kafka"}

// springSynonyms maps Spring's keys to the options of a URL that mean the same.
var springSynonyms = map[string]string{
	"spring.jms.client-id": clientIDKey,

	"spring.artemis.user": userKey, "spring.artemis.password": passwordKey,

	"spring.activemq.user": userKey, "spring.activemq.password": passwordKey,
	"spring.activemq.non-blocking-redelivery": "jms.nonBlockingRedelivery",
	"spring.activemq.send-timeout":            "jms.sendTimeout",
}

func (t *translation) readSpring(s *source, documents []document) error {
	all, profiles, err := s.merge(documents)
	if err != nil {
		return err
	}
	broker, present, err := chooseBroker(all, s.connection)
	if err != nil {
		return err
	}
	x := s.springExpander(all)
	for _, key := range all.keys {
		p := all.values[key]
		switch {
		case key == "springconfigimport" || key == "springapplicationjson" || key == "springconfigactivateoncloudplatform":
			t.add(p.name, "", "").refuse("it is not followed, and may bring settings on which security or durability depend")
		case strings.HasPrefix(key, "spring"+broker) || strings.HasPrefix(key, "springjms"):
			if !plainName.MatchString(p.name) || p.value == "" && strayed.MatchString(p.name) {
				t.add("(a key under spring."+broker+")", "", "").refuse("it is malformed: is the space after a colon missing?")
				continue
			}
			if broker == "kafka" {
				key = kafkaScope.ReplaceAllString(key, "springkafka")
			}
			for name, synonym := range springSynonyms {
				if relax(name) == key {
					key = relax(synonym)
				}
			}
			t.addExpanded(p, key, x).relaxed = true
		}
	}
	for _, other := range present {
		if other != broker {
			t.add("spring."+other+".*", "", "").ignore("these keys are for another connection")
		}
	}

	t.readSpringJMS()
	switch broker {
	case "artemis":
		t.readSpringActiveMQ("spring.artemis.", artemis)
	case "activemq":
		t.readSpringActiveMQ("spring.activemq.", classic)
	case "rabbitmq":
		t.readRabbitMQ()
	case "kafka":
		t.readKafka()
	}
	t.dialect += ", Spring Boot with the profiles " + strings.Join(profiles, ", ")
	return nil
}

// chooseBroker prefers a JMS broker, since a service may use Kafka or RabbitMQ beside it for other work.
func chooseBroker(all *settings, wanted string) (broker string, present []string, err error) {
	for _, name := range springBrokers {
		if slices.ContainsFunc(all.keys, func(key string) bool { return strings.HasPrefix(key, "spring"+name) }) {
			present = append(present, name)
		}
	}
	switch {
	case len(present) == 0:
		return "", nil, errors.New("no broker is configured: there is no " + factoryKey +
			", and no key under spring.artemis, spring.activemq, spring.rabbitmq or spring.kafka in the active profiles")
	case slices.Contains(present, wanted):
		return wanted, present, nil
	case wanted == "" && (len(present) == 1 || slices.Contains(present, "artemis") != slices.Contains(present, "activemq")):
		return present[0], present, nil
	}
	return "", nil, chooseError(present)
}

func (t *translation) readSpringActiveMQ(prefix string, d *dialect) {
	refused := slices.ContainsFunc(t.entries, func(e *entry) bool { return e.is(prefix+"broker-url") && e.status == Refused })
	origin := t.take(prefix + "broker-url")
	host, port := t.take(prefix+"host"), t.take(prefix+"port")
	if origin == nil && !refused {
		origin = t.add(prefix+"broker-url (by default)", "", "tcp://"+cmp.Or(host.secret(), "localhost")+":"+cmp.Or(port.secret(), corePort))
		host.apply("the broker's host")
		port.apply("the broker's port")
		t.differs("With no broker-url Spring may start a broker inside the JVM; polyjms never does.")
	} else {
		host.ignore("broker-url names the broker")
		port.ignore("broker-url names the broker")
	}
	const embedded = "an embedded broker, as with vm://, cannot be reached: run one outside the JVM, and give broker-url"
	t.judge([]rule{
		only("native", embedded, prefix+"mode"),
		only("false", embedded, prefix+"embedded.enabled "+prefix+"in-memory"),
		harmless("no broker is embedded", prefix+"embedded.*"),
		met(noJavaObjects, prefix+"packages.*"),
		harmless(noPool, prefix+"pool.*"),
		harmless(byContext, prefix+"close-timeout"),
	})
	if origin == nil {
		t.dialect = d.name
		t.abandon()
		return
	}
	t.useURLIn(origin, d)
}

var ackModes = map[string]jms.AckMode{
	"auto": jms.AutoAck, "1": jms.AutoAck, "client": jms.ClientAck, "2": jms.ClientAck, "dupsok": jms.DupsOKAck, "3": jms.DupsOKAck,
}

func (t *translation) readSpringJMS() {
	u := &t.usage
	domain := t.take("spring.jms.pub-sub-domain")
	u.topics, _ = domain.flag()
	if domain.apply("Config.Destination and Config.Listener give queues"); u.topics {
		domain.apply("Config.Destination and Config.Listener give topics")
	}
	durable := t.take("spring.jms.subscription-durable")
	if u.durable, _ = durable.flag(); u.durable {
		durable.apply("Config.Listener gives a durable subscription of a topic")
	} else {
		durable.apply("subscriptions are not durable")
	}
	t.concurrency(t.take("spring.jms.listener.min-concurrency", "spring.jms.listener.concurrency"), t.take("spring.jms.listener.max-concurrency"))

	transacted := t.take("spring.jms.listener.session.transacted")
	mode := t.take("spring.jms.listener.session.acknowledge-mode", "spring.jms.listener.acknowledge-mode")
	ack, known := ackModes[relax(cmp.Or(mode.secret(), "auto"))]
	if !known {
		mode.refuse("it must be auto, client or dups-ok")
	}
	note := "listeners are transacted, as in Conn.Serve; that overrides the acknowledge mode, as in Spring"
	if on, ok := transacted.flag(); ok && !on && known {
		u.ackMode = ack
		note = "Listener.AckMode is " + string(ack) + ", for a session of your own; Conn.Serve is always transacted"
	}
	transacted.apply("%s", note)
	mode.apply("%s", note)

	t.readTemplate()
	t.judge([]rule{
		unsupported("an application server's JNDI cannot be reached: give the broker's URL", "spring.jms.jndi-name"),
		only("false", "open the session with jms.Transacted", "spring.jms.template.session.transacted"),
		only("auto", "give the mode to Conn.NewSession", "spring.jms.template.session.acknowledge-mode"),
		harmless(noPool, "spring.jms.cache.*"),
		harmless("a listener starts when you call Conn.Serve", "spring.jms.listener.auto-startup"),
		harmless(byContext, "spring.jms.template.receive-timeout"),
		harmless(javaTuning, "spring.jms.listener.receive-timeout spring.jms.listener.max-messages-per-task"),
	})
}

// concurrency takes the upper bound, as Serve has a fixed number of workers.
func (t *translation) concurrency(least, most *entry) {
	low, _ := least.number(1)
	high, _ := most.number(1)
	if n := max(low, high); n > 0 {
		t.usage.workers = n
		for _, e := range []*entry{least, most} {
			e.apply("Config.Listener gives a queue a fixed concurrency of %d, and a topic 1", n)
		}
	}
}

func (t *translation) readTemplate() {
	u := &t.usage
	take := func(name string) *entry { return t.take("spring.jms.template." + name) }
	destination := take("default-destination")
	u.defaultDestination, _ = destination.text()
	destination.apply(`Config.Destination("") gives it`)

	const inSendOptions = "among Config.SendOptions"
	delay := take("delivery-delay")
	if d, ok := delay.millis(); ok {
		u.send = append(u.send, jms.WithDelay(max(d, 0)))
		delay.apply("a delay of %v %s", max(d, 0), inSendOptions)
	}
	qos, mode, priority, ttl := take("qos-enabled"), take("delivery-mode"), take("priority"), take("time-to-live")
	qos.apply("the template's delivery mode, priority and time to live count")
	if on, ok := qos.flag(); ok && !on {
		for _, e := range []*entry{qos, mode, priority, ttl} {
			e.apply("as in Spring with qos-enabled=false, sends are persistent, of priority 4, and do not expire")
		}
		return
	}
	switch relax(mode.secret()) {
	case "persistent":
		mode.apply("sends are persistent")
	case "nonpersistent":
		u.send = append(u.send, jms.WithDeliveryMode(jms.NonPersistent))
		mode.apply("non-persistent delivery %s", inSendOptions)
	default:
		mode.refuse("it must be persistent or non-persistent")
	}
	if n, ok := priority.number(0); n > 9 {
		priority.refuse("it must be from 0 to 9")
	} else if ok {
		u.send = append(u.send, jms.WithPriority(n))
		priority.apply("a priority of %d %s", n, inSendOptions)
	}
	if d, _ := ttl.millis(); d > 0 {
		u.send = append(u.send, jms.WithTTL(d))
		ttl.apply("a time to live of %v %s", d, inSendOptions)
	} else {
		ttl.apply("messages do not expire")
	}
}
