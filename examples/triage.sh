#!/bin/sh
# Gives each ticket a team. Options of `agentctl run`, such as -m local, are passed on.
here=$(dirname "$0")
exec agentctl batch "$here/tickets.csv" 'Which team should take this ticket, and is it urgent?

{{subject}}: {{body}}' --id triage --key ref --tools none --output-schema "$here/triage.schema.json" "$@"
