"""Sessions as bytes: journals, letters and blobs, behind the protocols `Store` and `Lease` of `ports`.

A store knows nothing of what they mean, and imports only `ports` and what lies below it. Read `memory` first, which is
the contract at its shortest, then `files`. `registry` finds a store by its URL.
"""
