"""What a model may call, and the hooks around a call.

It may import `config`, `process`, `http`, `stores` and all below them. Read `registry` first.
"""
