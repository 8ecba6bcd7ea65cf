"""A run as a terminal shows it while it goes on. It needs rich, so it is imported only for a terminal.

It may import `views.text` and the core. Read `transcript` first.
"""
