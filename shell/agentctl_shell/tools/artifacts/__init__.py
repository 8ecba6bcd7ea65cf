"""The artifact tools, and the content of artifacts.

It may import the ports, redaction and the file tools. Read `tools` first.
"""
