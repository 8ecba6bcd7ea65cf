"""Events as text or data. A view is a function of the events, and does no I/O.

It may import the core, and nothing of the shell. Read `text.progress` first: it is the smallest whole view.
"""
