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
// [Config.Report] lists options as [Applied], [Ignored] or [Refused], and a configuration
// with a refusal does not dial. A known option that affects security or durability is never
// ignored. An unknown URL option is refused. An unknown key in a file may be ignored, unless
// it seems to give a host, a TLS setting or a login, so check the report for misspellings.
//
// Where an option is absent the default of package jms holds, and the report says how Java's differs.
//
// No password appears in an error, in the report, in [Config.URL], or in a
// printed Config.
package javaconf
