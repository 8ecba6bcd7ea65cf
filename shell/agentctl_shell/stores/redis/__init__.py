"""Sessions in Redis, for several machines. It needs the `redis` extra.

It may import the rest of `stores` and all below that. Read `store` first.
"""
