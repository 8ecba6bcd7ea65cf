"""What the allow, ask and deny rules say of a call.

It may import `settings` and `util`. Read `rules` first; the other two work out what a bash command may start.
"""
