// Package interop is a module of its own for tests against other people's
// clients, so that those stay out of the dependency graph of polyjms's users.
package interop
