"""The journal's format, without I/O. docs/journal.md describes it.

It may import `apply`, `events` and all below them, and never decides. Read `format` first.
"""
