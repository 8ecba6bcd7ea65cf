"""Decisions about the model: when to ask it, what to send, and what its reply means.

It may import the rest of `decide` and all below that. Read `turns` first, then `streams`.
"""
