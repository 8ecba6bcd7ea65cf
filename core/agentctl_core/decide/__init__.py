"""The decisions behind `step`: from one input and the state to facts and effects.

It may import `apply`, `events` and all below them. Read `transition` first, then `receive` and `runs`.
"""
