"""What `import agentctl` gives: `Agent`, its streams and results, and `replay`.

It may import `views`, and reaches sessions through `Sessions`. Read `agent` first.
"""
