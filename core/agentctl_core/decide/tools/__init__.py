"""Decisions about tool calls: whether one may run, when it starts, and how it gets its one result.

It may import the rest of `decide` and all below that. Read `admission` first, then `dispatch`.
"""
