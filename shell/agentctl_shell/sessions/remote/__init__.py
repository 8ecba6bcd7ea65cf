"""Runs on workers, through Temporal. It needs the `temporal` extra, and may import the rest of `sessions`.

Each submission is one workflow, which knows only ids. The request, the journal and every error message stay in the
store. Read `submit`, then `job`, which is the worker's side, then `run`, which follows a worker from the caller's side.
"""
