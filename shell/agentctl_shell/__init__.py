"""The imperative shell, which carries out what the core decides. All of it is internal.

It may import the core, and no front end. Read `runtime.runner` first, then `sessions.service`.
"""
