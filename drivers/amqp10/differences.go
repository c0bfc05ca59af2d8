package amqp10

import "github.com/polyjms/polyjms/jms/driver"

func (c *conn) differences() []driver.Difference {
	if c.broker.classic {
		return classicDifferences()
	}
	return []driver.Difference{
		{Row: "redeliver.flag.lost", Reason: "Artemis does not count the deliveries of an AMQP connection that is cut."},
		{Row: "restart.flag", Reason: "Artemis does not store a delivery count before it delivers, unless persist-delivery-count-before-delivery is set."},
	}
}

func classicDifferences() []driver.Difference {
	list := []driver.Difference{
		{Row: "restart.flag", Reason: "Classic does not store the redelivered flag, unless persistJMSRedelivered is set."},
	}
	for _, row := range []string{"once", "identity", "lifetime", "durable", "mismatch", "name-clash"} {
		list = append(list, driver.Difference{Row: "shared." + row, Unsupported: true, Reason: "Classic has no shared subscriptions."})
	}
	return list
}
