package kafka_test

import (
	"testing"

	"github.com/segmentio/kafka-go/protocol"

	"github.com/polyjms/polyjms/drivers/kafka/internal/client"
	"github.com/polyjms/polyjms/drivers/kafka/internal/client/kafkatest"
	"github.com/polyjms/polyjms/jms"
)

// plant makes a topic as other software would, with these records.
func (r *rig) plant(topic string, values ...string) {
	r.Helper()
	_, err := r.wire.CreateTopic(r.Ctx, client.TopicSpec{Name: topic, Partitions: 1})
	r.Check(err)
	for _, value := range values {
		r.produce(topic, client.Record{Value: []byte(value)})
	}
}

func TestAReplacedDataTopicIsRefusedHoweverLongItIs(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	q := jms.Queue(r.name())
	s := r.Session(r.Dial(), jms.AutoAck)
	r.Put(s, q, "consumed")
	r.expect(r.consumer(s, q), "consumed")
	r.Check(s.Close(r.Ctx))
	r.Check(r.wire.DeleteTopics(r.Ctx, q.Name()))
	r.plant(q.Name(), "at a settled offset", "beyond it")

	s = r.Session(r.Dial(), jms.AutoAck)
	_, err := s.NewConsumer(r.Ctx, q)
	r.Fails(err, jms.ErrIllegalState, "replaced")
	r.Fails(r.Dial().DeleteDestination(r.Ctx, q), jms.ErrIllegalState, "replaced")
	r.Check(r.wire.DeleteTopics(r.Ctx, q.Name()+".jms-queue"))
	r.expect(r.consumer(s, q), "at a settled offset", "beyond it")
}

// halfCreated gives a queue whose creator died before it made the data topic, or
// before it recorded that topic's id.
func (r *rig) halfCreated(state ...string) jms.Destination {
	r.Helper()
	q := jms.Queue(r.name())
	r.plant(q.Name()+".jms-queue", state...)
	return q
}

const createRecord = `{"v":1,"by":"dead","n":1,"do":{"op":"create"}}`

func TestAnothersTopicBesideAHalfCreatedQueueIsLeftAlone(t *testing.T) {
	t.Parallel()
	r := newRig(t, "lease=1s") // which is how long a creator is waited for
	conn := r.Dial()
	s := r.Session(conn, jms.AutoAck)
	for _, q := range []jms.Destination{r.halfCreated(), r.halfCreated(createRecord)} {
		r.plant(q.Name(), "theirs")
		_, err := s.NewConsumer(r.Ctx, q)
		r.Fails(err, jms.ErrIllegalState, "other software created it")
		r.Fails(conn.DeleteDestination(r.Ctx, q), jms.ErrIllegalState, "other software created it")
		r.Check(r.wire.DeleteTopics(r.Ctx, q.Name()+".jms-queue"))
		r.expect(r.consumer(s, q), "theirs")
	}
}

func TestAHalfCreatedQueueIsKnownByTheEarlierMark(t *testing.T) {
	t.Parallel()
	r := newRig(t, "lease=500ms")
	q := r.halfCreated(createRecord)
	_, err := r.wire.CreateTopic(r.Ctx, client.TopicSpec{Name: q.Name(), Partitions: 1, Config: map[string]string{"segment.jitter.ms": "56702"}})
	r.Check(err)
	conn := r.Dial()
	s := r.Session(conn, jms.AutoAck)
	r.Put(s, q, "ours")
	r.expect(r.consumer(s, q), "ours")
	r.Eventually("trimming", func() bool { return r.offset(q.Name(), client.LogStart) == 1 })
	r.Check(s.Close(r.Ctx))

	// From now on the recorded id is enough.
	r.Check(r.wire.AlterTopicConfig(r.Ctx, q.Name(), nil, "segment.jitter.ms"))
	r.Eventually("the loss of the mark", func() bool {
		settings, err := r.wire.TopicConfig(r.Ctx, q.Name())
		r.Check(err)
		return settings["segment.jitter.ms"] != "56702"
	})
	r.Check(conn.DeleteDestination(r.Ctx, q))
	if r.exists(q.Name()) || r.exists(q.Name()+".jms-queue") {
		t.Error("a topic is left")
	}
}

func TestDeletingAHalfCreatedQueueRemovesItsStateTopic(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	q := r.halfCreated(createRecord)
	r.Check(r.Dial().DeleteDestination(r.Ctx, q))
	if r.exists(q.Name() + ".jms-queue") {
		t.Error("it is left")
	}
}

func TestATopicThatAppearsDuringCreationStaysNative(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	q := jms.Queue(r.name())
	var network kafkatest.Network
	s := r.Session(r.Dial(jms.WithDialer(network.DialContext)), jms.AutoAck)
	frozen, thaw := r.freeze(&network, func(key protocol.ApiKey) bool { return key == protocol.CreateTopics })
	sent := make(chan error, 1)
	go func() { sent <- s.Send(r.Ctx, q, &jms.Message{Body: jms.Text("ours")}) }()
	select {
	case <-frozen:
	case err := <-sent:
		t.Fatalf("the send created nothing, and gave %v", err)
	}
	r.plant(q.Name(), "theirs")
	thaw()
	r.Check(<-sent)
	if r.exists(q.Name() + ".jms-queue") {
		t.Fatal("the driver took the topic for its own")
	}
	r.expect(r.consumer(s, q), "theirs", "ours")
}

func TestADeletedNativeTopicIsLeftForItsOwnerToMake(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	q := jms.Queue(r.name())
	r.plant(q.Name())
	s := r.Session(r.Dial(), jms.AutoAck)
	r.Put(s, q, "old")
	r.Check(r.wire.DeleteTopics(r.Ctx, q.Name()))
	_, err := s.NewConsumer(r.Ctx, q)
	r.Fails(err, jms.ErrInvalidDestination, "native topic was deleted")
	r.plant(q.Name(), "new")
	r.expect(r.consumer(s, q), "new")
}

// The application gets a plain record's only copy of the body, and a copy of its own of an encoded one.
func TestABodyThatIsChangedInPlaceIsPassedOnWithTheLabelsThatStillHold(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	from, to := jms.Queue(r.name()), jms.Queue(r.name())
	r.plant(from.Name())
	r.plant(to.Name())
	contentType, encoding := client.Header{Key: "content-type", Value: []byte("a/b")}, client.Header{Key: "Content-Encoding", Value: []byte("br")}
	cases := []struct {
		headers        []client.Header
		changed        bool
		body, encoding string
	}{
		{[]client.Header{contentType}, false, "old", ""},
		{[]client.Header{contentType}, true, "new", ""},
		{[]client.Header{contentType, encoding}, false, "old", "br"},
		{[]client.Header{contentType, encoding}, true, "new", ""},
	}
	s := r.Session(r.Dial(), jms.DupsOKAck)
	in, out := r.consumer(s, from), r.consumer(s, to)
	for i, c := range cases {
		r.produce(from.Name(), client.Record{Value: []byte("old"), Headers: c.headers})
		m := r.expect(in, "old")
		if c.changed {
			copy(m.Body.(jms.Bytes), "new")
		}
		r.Check(s.Send(r.Ctx, to, m))
		if md := r.expect(out, c.body).Metadata(); md.ContentType != "a/b" || md.ContentEncoding != c.encoding {
			t.Errorf("case %d has the content type %q and the encoding %q", i, md.ContentType, md.ContentEncoding)
		}
	}
}
