// Package upgradetest contains only tests. They build the command line of the
// release that used topology 1 from the repository's history, let it write to a
// real RabbitMQ node, and check that the current code handles what it wrote.
//
// The tests must survive any refactoring. They depend only on the public API, the
// command line, internal/testnode, and the literal object names of topology 1.
package upgradetest
