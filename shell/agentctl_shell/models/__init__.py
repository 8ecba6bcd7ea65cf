"""From PROVIDER/MODEL to a stream of pieces, with its price.

It may import `http` and all below that. Read `providers`, which says where a request goes, and then `client`.
"""
