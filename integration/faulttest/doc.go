// Package faulttest contains only tests. They use the public API on real RabbitMQ nodes while
// brokers, clients and connections fail. docs/reference/faults.md lists the commands and the results.
//
// The tests assert what must hold on any machine: outcomes, counts and memory.
// With -long they run at full size. The benchmarks run the same scenarios one at a
// time, and fail if a duration exceeds its bound.
package faulttest
