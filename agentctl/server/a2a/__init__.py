"""The A2A protocol on top of sessions: task ids, the card, and the methods that clients call.

It may import the rest of `server`, `views` and `agentctl_shell.sessions`. Read `handler` first.
"""
