"""Pictures of a workspace, taken around the calls that may change it, for `diff` and `undo`.

Each is a tree in a git repository of the session's own. The user's repository is only read. This package imports only
`disk` and `errors` of the shell. Read `capture` first, then `changes`, then `restore`.
"""
