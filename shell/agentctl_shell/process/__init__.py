"""Child processes that outlive a crash of the runner, and the sandbox around them.

Read `supervisor` first: it explains why a command is neither lost nor run twice. `supervised_call` is the runner's
side of that, `launcher` starts supervisors, `background` finds the commands that run on after their call, and `output`
makes a result. `launch` and `sandbox` describe how a session's commands start, and `confine` applies the sandbox.

The package may import the core, `ports` and the modules below them. `supervisor`, `markers`, `process_tree` and
`confine` run in a bare interpreter, so they import only `disk`, each other and the standard library.
"""
