#!/bin/sh
# Charges an order at a pretend bank, which has an account for each line of accounts.txt.
set -eu

payload=$(cat)
field() { printf '%s' "$payload" | sed -n "s/.*\"$1\":\"*\([^\",}]*\).*/\1/p"; }
order=$(field order) cents=$(field cents) currency=$(field currency)

if [ "$cents" -le 0 ]; then
    echo "order $order: the amount must be above zero" >&2
    exit 65 # permanent: trying again cannot help
fi
if [ "$currency" = USD ] && [ "$REDRIVE_ATTEMPT" -lt 3 ]; then
    echo "order $order: the bank timed out" >&2
    exit 1
fi
if ! grep -qx "$currency" accounts.txt; then
    echo "order $order: no merchant account is set up" >&2
    exit 1
fi
echo "charged order $order on attempt $REDRIVE_ATTEMPT"
