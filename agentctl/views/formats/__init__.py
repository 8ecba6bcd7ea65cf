"""Events as other programs read them: JSON lines, server-sent events and A2A updates.

It imports only the core. Read `jsonl` first.
"""
