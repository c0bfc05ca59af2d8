// Package report writes the results of conformance runs: as a table for a
// terminal, as JSON Lines, as JUnit XML and as a web page.
//
// Each function takes one report for each backend, none of them nil, and fails
// only if the writer does. Text that came from a broker is escaped for the format.
// [JSON] and [JUnit] are for programs, and may only gain keys; the layout of
// [Table] and [HTML] may change. No format includes [conformance.Report.Leftovers].
package report
