#!/bin/sh
# Schedules a message, moves it, receives it and acknowledges it. It needs curl, jq and a running "delayq serve".
set -eu
queue="${DELAYQ_SERVER:-http://127.0.0.1:8080}/v1/queues/default"

# The token is read from standard input, so that it is not in the process list.
call_api() {
	echo "Authorization: Bearer $DELAYQ_TOKEN" | curl --silent --show-error --fail-with-body --header @- "$@"
}

call_api "$queue/messages" --data '{"key":"order-42","after":"30m","body":{"order":42}}'
call_api "$queue/message?key=order-42" --request PATCH --data '{"after":"200ms"}' | jq -r '"moved " + .key'

leased=$(call_api "$queue/leases?wait=20s" --request POST)
printf '%s' "$leased" | jq -r '"received " + (.messages[0].body | tojson)'
call_api "$queue/leases/$(printf '%s' "$leased" | jq -r '.messages[0].lease')/ack" --request POST
