"""Many runs side by side: each item of a file becomes an ordinary named session, which is its checkpoint.

It may import `views` and the shell, and runs sessions only through `Sessions`. Read `pool` first, which starts the
runs and gives their results in order. `items` reads the file, `template` makes the prompts, and `pace` slows it down.
"""
