"""`agentctl serve`. A task is a session, and its journal is all that is stored of it.

It may import `views`, and reaches sessions through `Sessions`. Read `a2a/tasks` first, then `runs`.
"""
