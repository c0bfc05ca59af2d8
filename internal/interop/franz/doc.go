// Package franz tests the Kafka driver and its wire layer against franz-go, an
// independent client, on a real broker.
package franz
