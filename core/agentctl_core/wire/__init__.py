"""The providers' dialects, without I/O: requests become bytes, and bytes become pieces.

It may import `effects` and all below that. Read `dialect` first, then `encoder` and `decoder`.
"""
