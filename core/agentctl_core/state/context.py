"""The conversation that an agent's model is shown, and an estimate of its size."""

from attrs import evolve, frozen

from agentctl_core.messages import Image, Message, Prompt, Reply, Results
from agentctl_core.util.json import dumps

CHARS_PER_TOKEN = 4
IMAGE_CHARS = 1600 * CHARS_PER_TOKEN
PAGE_CHARS = 2300 * CHARS_PER_TOKEN
FRAME_CHARS = 32  # what a provider adds around each message, call and result
SUMMARY_HEADING = "Earlier parts of this conversation were replaced by this summary:\n\n"


@frozen(slots=False)
class Context:
    """What the model is shown."""

    messages: tuple[Message, ...] = ()
    task: Prompt | None = None  # the message that opened the exchange
    said: tuple[Prompt, ...] = ()  # those messages that are the user's own words
    aside: Reply | None = None  # an answer that was cut short; it joins the messages only if the user replies to it
    size: int = 0  # characters
    measured: tuple[int, int] = (0, 0)  # the provider's count of tokens, and the size at that time
    counted_input: int = 0  # that count without the reply
    window: int | None = None  # tokens, as the price list gives it
    ceiling: int | None = None  # tokens, as an overflow showed it
    overflowed: bool = False
    overflows: int = 0  # since the last good reply
    compacted: bool = False  # since the last good reply


def _part(text: str, images: tuple[Image, ...] = ()) -> int:
    return FRAME_CHARS + len(text) + sum(PAGE_CHARS * image.pages or IMAGE_CHARS for image in images)


def weigh(message: Message) -> int:
    match message:
        case Prompt():
            return _part(message.text, message.images)
        case Reply():
            calls = sum(_part(call.name) + len(dumps(call.input)) for call in message.calls)
            return _part(message.text) + len(message.reasoning) + calls
        case Results():
            return sum(_part(result.output, result.images) for _, result in message.pairs)


def tokens(context: Context) -> int:
    """The provider's last count plus what was added since, and never less than the text itself suggests."""
    counted, size_then = context.measured
    return max(counted + (context.size - size_then) // CHARS_PER_TOKEN, context.size // CHARS_PER_TOKEN)


def append(context: Context, message: Message) -> Context:
    return evolve(context, messages=(*context.messages, message), size=context.size + weigh(message))


def add_prompt(context: Context, prompt: Prompt) -> Context:
    if context.aside and context.aside.text:
        context = append(context, context.aside)
    return append(evolve(context, aside=None), prompt)


def set_aside(context: Context) -> Context:
    """Take back a trailing answer, so that the model can be asked for it again."""
    while context.messages and isinstance(last := context.messages[-1], Reply):
        aside = context.aside or Reply(last.model, last.text)
        context = evolve(context, messages=context.messages[:-1], size=context.size - weigh(last), aside=aside)
    return context


def answer(context: Context) -> str:
    """The text of the last reply, with those before it that the provider paused."""
    parts = []
    for message in reversed(context.messages):
        if not isinstance(message, Reply):
            break
        parts.append(message.text)
    return "".join(reversed(parts))


def last_words(context: Context) -> str:
    """The answer, or the one that was cut short."""
    return context.aside.text if context.aside else answer(context)


def unsigned(context: Context) -> Context:
    """Signed reasoning binds all that came before it, so a changed prefix makes providers reject it."""
    messages = (evolve(each, unsigned=True) if isinstance(each, Reply) else each for each in context.messages)
    return evolve(context, messages=tuple(messages))


def summarised(context: Context, summary: str, cut: int, kept: tuple[int, ...]) -> Context:
    """The summary takes the place of the messages before `cut`, but for the task and those that are `kept`."""
    recent, verbatim = context.messages[cut:], [context.messages[index] for index in kept]
    if context.task and context.task not in (*verbatim, *recent):
        verbatim.append(context.task)
    messages = (*verbatim, Prompt(SUMMARY_HEADING + summary), *recent)
    said, size = tuple(each for each in context.said if each in messages), sum(map(weigh, messages))
    fresh = evolve(context, messages=messages, said=said, size=size, measured=(0, 0), counted_input=0)
    return unsigned(evolve(fresh, overflowed=False, compacted=True))
