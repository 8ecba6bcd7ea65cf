"""The real streams: stdin, stdout, stderr and the keyboard.

It may import `views`, which decides what is drawn, and never `cli`. Read `display` first.
"""
