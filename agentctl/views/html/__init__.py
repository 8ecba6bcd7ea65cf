"""A session as one HTML page, with the style and the scripts that it holds.

It may import `views.report`, `views.text` and the core. Read `page` first.
"""
