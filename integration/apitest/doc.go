// Package apitest tests the HTTP API on every backend, and checks each request and response against
// its OpenAPI document. It also tests "delayq serve" as a process, with the example clients.
package apitest
