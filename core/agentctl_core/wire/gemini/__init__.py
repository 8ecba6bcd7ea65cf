"""Google's Gemini dialect. It may import the shared modules of `wire`. Read `request` first."""

from agentctl_core.wire.dialect import Dialect
from agentctl_core.wire.gemini.reply import Reader
from agentctl_core.wire.gemini.request import SUBSET, Writer

DIALECT = Dialect(Writer, Reader, SUBSET, {})
