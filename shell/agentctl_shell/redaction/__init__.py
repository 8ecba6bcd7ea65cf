"""Keeps secrets from the model and the store, and keeps their masks out of users' files.

It imports nothing else of the shell. Read `redactor` first. `patterns` knows what a secret looks like,
`secret_files` where people keep them, and `write_back` tells when a mask would take a secret's place.
"""

from agentctl_shell.redaction.patterns import MASK
from agentctl_shell.redaction.redactor import Redactor

__all__ = ["MASK", "Redactor"]
