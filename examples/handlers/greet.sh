#!/bin/sh
# An exec handler: redrive work --exec examples/handlers/greet.sh
# The payload is on stdin. Exit 0 is done, 65 is permanent, and anything else is retried.
set -eu

name=$(sed -n 's/.*"name": *"\([^"]*\)".*/\1/p')
if [ -z "$name" ]; then
    echo "the payload has no name" >&2
    exit 65
fi
printf 'Hello, %s (attempt %s)\n' "$name" "$REDRIVE_ATTEMPT"
