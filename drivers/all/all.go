// Package all registers every driver with jms.Dial. Import it for that effect
// alone, in a program that must reach any broker; a program that imports only
// the driver it needs links no other broker's client.
package all

import (
	_ "github.com/polyjms/polyjms/drivers/amqp10"   // amqp://, amqps://
	_ "github.com/polyjms/polyjms/drivers/kafka"    // kafka://, kafka+tls://
	_ "github.com/polyjms/polyjms/drivers/mem"      // mem://
	_ "github.com/polyjms/polyjms/drivers/rabbitmq" // rabbitmq://, rabbitmq+tls://
)
