// Package javaconf reads the messaging configuration of a Java service: a URL of
// the Qpid JMS, Artemis or ActiveMQ Classic client, a jndi.properties file, or
// Spring Boot's .properties or .yml.
//
//	import _ "github.com/polyjms/polyjms/drivers/amqp10"
//
//	config, err := javaconf.Load("application.yml")
//	...
//	conn, err := config.Dial(ctx)
//
// The package links no driver: import the one for your broker.
//
// # Guarantees
//
// Every option is [Applied], [Ignored] or [Refused], as [Config.Report] tells.
// One that touches security or durability is never ignored, an unknown one is
// refused, and a configuration with a refusal does not dial. Where an option is
// absent the default of package jms holds, and the report says how Java's differs.
//
// No password appears in an error, in the report, in [Config.URL], or in a
// printed Config.
package javaconf
