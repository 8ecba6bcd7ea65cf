"""One module for each command, named as it is typed. Each parses, calls `Sessions` and shows.

A command may import anything below `cli`. Read `run` first.
"""
