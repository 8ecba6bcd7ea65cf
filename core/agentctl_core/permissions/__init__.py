"""What the allow, ask and deny rules say of a call.

It may import `settings`, `policy` and `util`. Read `rules` first.
"""
