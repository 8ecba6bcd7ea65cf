"""Recordings against today's reducer: whether it decides the same, and whether it would recover from a kill.

It may import all of the core, and nothing in the core imports it. Read `compare` first.
"""
