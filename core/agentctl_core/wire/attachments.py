"""The images and PDFs of a conversation, and the words that stand in for one that can't be sent."""

from collections.abc import Callable

from attrs import evolve

from agentctl_core.messages import Image, Message, Prompt, Results, ToolResult
from agentctl_core.util.text import derive


def is_pdf(image: Image) -> bool:
    return image.media_type == "application/pdf"


def file_name(pdf: Image) -> str:
    return pdf.name or "document.pdf"


def stand_in(image: Image) -> str:
    if not is_pdf(image):
        return "[An image was left out here, because the provider refused it or the size of the request.]"
    if image.text.strip():
        return f"[The text of {file_name(image)}, without its pictures:]\n{image.text}"
    return f"[{file_name(image)} was left out here: the provider refused it, and its text could not be read.]"


def attached(message: Message) -> dict[str, Image]:
    """Each by a digest that outlasts a compaction, and that differs when the same file is read again."""
    if isinstance(message, Prompt):
        return {_digest(message.text, image): image for image in message.images}
    pairs = message.pairs if isinstance(message, Results) else ()
    return {_digest(call.id, image): image for call, result in pairs for image in result.images}


def without(message: Message, is_refused: Callable[[str, Image], bool]) -> Message:
    """The message with words in place of what is refused, or the very same message."""

    def split(owner: str, text: str, images: tuple[Image, ...]) -> tuple[str, tuple[Image, ...]]:
        gone = [image for image in images if is_refused(_digest(owner, image), image)]
        kept = tuple(image for image in images if image not in gone)
        return "\n\n".join(filter(None, (text, *map(stand_in, gone)))), kept

    def changed(owner: str, result: ToolResult) -> ToolResult:
        output, images = split(owner, result.output, result.images)
        return evolve(result, output=output, images=images)

    if not any(is_refused(*each) for each in attached(message).items()):
        return message
    if isinstance(message, Prompt):
        text, images = split(message.text, message.text, message.images)
        return evolve(message, text=text, images=images)
    assert isinstance(message, Results)
    return Results(tuple((call, changed(call.id, result)) for call, result in message.pairs))


def _digest(owner: str, image: Image) -> str:
    return derive(owner, len(image.data), image.data[-256:])[:8]
