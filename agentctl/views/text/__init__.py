"""Plain words for events and endings, and the escaping that keeps outside text from acting on a terminal.

It imports only the core. Read `escape` first.
"""
