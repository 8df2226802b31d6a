// Package policytest contains only tests. They use the public API on a real
// RabbitMQ node with the policies, limits and permissions that operators set.
// The tests share one node where possible, and each has its own vhost.
package policytest
