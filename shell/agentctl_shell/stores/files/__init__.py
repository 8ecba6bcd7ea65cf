"""Sessions as folders: `sessions/ID/journal.jsonl`, with a lock, a summary, an inbox, blobs and the marks of calls.

It may import the rest of `stores` and all below that. Read `store` first.
"""
