// Package java tests the AMQP 1.0 driver against real Java JMS clients, on
// ActiveMQ Artemis and ActiveMQ Classic. See docs/java.md for the results.
package java
