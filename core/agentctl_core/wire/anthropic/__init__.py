"""Anthropic's Messages dialect. It may import the shared modules of `wire`. Read `request` first."""

from agentctl_core.wire.anthropic.reply import Reader
from agentctl_core.wire.anthropic.request import QUIRKS, SUBSET, Writer
from agentctl_core.wire.dialect import Dialect

DIALECT = Dialect(Writer, Reader, SUBSET, QUIRKS, repairs=("flat_schemas", "property_names"))
