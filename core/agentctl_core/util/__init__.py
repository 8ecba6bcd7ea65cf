"""Pure helpers that know nothing of agents: JSON, JSON Schema, globs and text.

It imports nothing else of the core. Read `json` first.
"""
