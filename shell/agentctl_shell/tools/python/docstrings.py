"""What a docstring tells the model."""

import inspect
import re

_TITLES = "Args|Arguments|Parameters|Params|Other Parameters|Attributes"
_INDENTED = r"(?:\n*[ \t].*\n)"
_PARAMETER_SECTION = re.compile(
    rf"^(?:{_TITLES}):\n{_INDENTED}+"  # Google
    rf"|^(?:{_TITLES})\n-+\n(?:\n*\w[\w, ]*(?::.*)?\n{_INDENTED}+|\w+ :.*\n)+"  # NumPy
    rf"|^:(?:param|parameter|arg|argument|key|keyword|attribute|type) .*\n{_INDENTED}*",  # Sphinx
    re.MULTILINE,
)


def read_docstring(text: str | None) -> tuple[str, dict[str, str]]:
    """What is said of each parameter, and as the description all the rest: a warning often comes last."""
    if not text:
        return "", {}
    import docstring_parser

    text = inspect.cleandoc(text)
    parameters = docstring_parser.parse(text).params
    notes = {each.arg_name: " ".join(each.description.split()) for each in parameters if each.description}
    rest = _PARAMETER_SECTION.sub("", f"{text}\n") if notes else text
    return re.sub(r"\n{3,}", "\n\n", rest).strip(), notes
