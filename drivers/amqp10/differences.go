package amqp10

import "github.com/polyjms/polyjms/jms/driver"

func (c *conn) differences() []driver.Difference {
	if c.broker.classic {
		return classicDifferences()
	}
	return []driver.Difference{
		{ID: "redeliver.flag.lost", Reason: "Artemis counts the deliveries of an AMQP connection that is cut only sometimes, as two of its own clean-ups race."},
		{ID: "restart.flag", Reason: "Artemis does not store a delivery count before it delivers, unless persist-delivery-count-before-delivery is set."},
		{ID: "group.order", Reason: "Artemis frees a lost consumer's groups at once, but under load it may requeue that consumer's messages a moment later. WithGroupOrder closes that gap."},
		{ID: "group.order.commit", Reason: "Artemis frees a lost consumer's groups at once, but takes its messages back only when the journal has the rollback of its transaction. WithGroupOrder closes that gap."},
		{ID: "temp.gone", Reason: "Artemis recreates the address of a temporary topic that has ended, and cannot be asked about it without doing so."},
		{ID: "shared.name-clash", Reason: "Artemis keeps an idle shared durable subscription just as it keeps a Core client's unshared one, so an unshared consumer of a later connection can take it over."},
	}
}

func classicDifferences() []driver.Difference {
	list := []driver.Difference{
		{ID: "restart.flag", Reason: "Classic does not store the redelivered flag, unless persistJMSRedelivered is set."},
		{ID: "tx.atomic.delayed", Reason: "Classic stores a delayed message only after it has committed the rest of its transaction, so the sends are committed first, and a failure between the two steps repeats the work."},
		{ID: "delay.topic", Reason: "Classic's scheduler holds a delayed message outside the topic, and publishes it when it is due."},
		{ID: "redeliver.unseen", Reason: "When a link ends, Classic marks either all or none of the messages that it gets back as redelivered. That can happen with a prefetch of 0 too: Classic signals the end of a TryReceive with a credit of its own, which a message can take."},
		{ID: "ack.client.consumer-closed", Reason: "Classic keeps returned messages for the same link, which must stay until all that it delivered is settled."},
		{ID: "order.subset", Reason: "Classic delivers the messages that a consumer returns ahead of older ones that it did not take."},
		{ID: "group.order.returned", Reason: "Classic puts the messages that a consumer returns behind those that were returned before and still wait, even with WithGroupOrder."},
		{ID: "restore.consumer", Unsupported: true, Reason: "Classic cannot be asked over AMQP to delete a queue."},
		{ID: "admin.list", Unsupported: true, Reason: "Classic names its destinations to an AMQP client only through its statistics plugin, which is off by default. With the plugin, listing works."},
		{ID: "admin.stats", Reason: "Classic counts a queue's messages only through its statistics plugin, which is off by default."},
		{ID: "admin.list.subscriptions", Reason: "Classic does not name a topic's durable subscriptions to an AMQP client."},
		{ID: "admin.replay.subscription", Unsupported: true, Reason: "Classic cannot send to one subscription of a topic."},
		{ID: "browse.lists", Reason: "Classic shows a browser the messages that are delivered and not yet acknowledged."},
	}
	for _, id := range []string{"once", "identity", "lifetime", "durable", "mismatch", "name-clash"} {
		list = append(list, driver.Difference{ID: "shared." + id, Unsupported: true, Reason: "Classic has no shared subscriptions."})
	}
	return append(list, driver.Difference{ID: "topic.pattern.shared", Unsupported: true, Reason: "Classic has no shared subscriptions."})
}
