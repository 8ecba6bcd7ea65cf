"""Reports on a stored session: its timeline, transcript and audit record.

It may import `views.text` and the core. Read `timeline` first.
"""
