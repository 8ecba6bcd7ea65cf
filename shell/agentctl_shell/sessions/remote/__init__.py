"""Workers on Temporal. Needs the `temporal` extra.

Each order is one workflow, which knows only ids. The order, the journal and every error message stay in the store.
"""
