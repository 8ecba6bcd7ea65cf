"""`replay --live`: a recording as a test of another model or prompt.

A trial is an ordinary session in memory, whose tools only give what the recording holds. It may import `views`, and
reaches sessions through `Sessions`. Read `expectation` first, then `comparison` and `trials`.
"""
