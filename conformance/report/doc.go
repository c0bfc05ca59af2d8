// Package report writes the results of conformance runs: as a table for a
// terminal, as JSON Lines, as JUnit XML and as a web page.
package report
