"""HTTP for models, remote agents and tools: connections, proxies, and network faults in plain words.

It may import `ports` and all below that, and nothing of `models`. Read `client` first.
"""
