"""OpenAI's Chat Completions dialect. It may import the shared modules of `wire`. Read `request` first."""

from agentctl_core.wire.dialect import Dialect
from agentctl_core.wire.openai_chat.reply import Reader
from agentctl_core.wire.openai_chat.request import QUIRKS, Writer
from agentctl_core.wire.schemas import STRICT

DIALECT = Dialect(Writer, Reader, STRICT, QUIRKS, repairs=("flat_schemas", "array_items"))
