"""What outlasts a session: the notes that agents keep, and search over the notes and over past sessions.

Notes are the user's data, and live in the store. An index is a cache of the notes or of the journals, on this host.
The package may import `models` and what lies below it, and only a run or command that uses memory loads it.
Read `service` first, then `archive`, which keeps the index of sessions in step with the journals.
"""
