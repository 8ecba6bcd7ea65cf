"""Flow files: steps in order, each an ordinary named session, with the results of one passed on to the next.

It may import `batch`, `views` and the shell, and runs sessions only through `Sessions`. Read `file` first, which says
what a flow is, then `checks`, which finds its mistakes beforehand, and `run`. `command` quotes values for bash.
"""
