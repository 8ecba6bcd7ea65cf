"""`agentctl acp`: ordinary sessions, for an editor that speaks the Agent Client Protocol. The SDK does the protocol.

It may import `views`, and reaches sessions through `Sessions`. Read `agent` first, then `prompt`.
"""
