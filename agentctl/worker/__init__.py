"""`agentctl worker`: carries out the runs that were submitted through Temporal.

It reaches sessions through `agentctl_shell.sessions`, and imports no other front end. Read `activity` first.
"""
