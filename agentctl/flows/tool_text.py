"""A tool's result as a value. Tools write for a model, so they add notes in brackets and leave out what is too long."""

import re

from agentctl_core.util.json import Json

_LEFT_OUT = re.compile(
    r"(?m)^\[(?:Only the end is shown|The start of this output|Overwritten text is left out|Some output could not be"
    r"|The command's \w+ can't be read|Line \d+ is cut at|Cut after \d+ results|Part \d+ of \d+\. Continue"
    r"|The rest is beyond|\d+ characters left out)"
)
_CORRECTED = r"\AThe user changed this call's arguments to \{.*\}\n"
_NEXT_PAGE = r"\n\[Lines (\d+)-(\d+) shown\. Continue with offset=\d+\.\]\Z"
_SEARCH_NOTES = r"(?:\n\[(?:Not searched|Left out): .*\])*\Z"
# What each tool adds to its content, or says in place of none.
_NOTES = {
    "bash": (r"(?<!\n)\n+\Z",),
    "read": (r"\n\[Instructions for this folder are in .*\]\Z", r"\A\[The file is empty\.\]\Z"),
    "grep": (_SEARCH_NOTES, r"\ANo matches\.\Z"),
    "find": (_SEARCH_NOTES, r"\ANo matches\.\Z"),
    "fetch": (r"\A\[Redirected to .*\]\n", r"\A\[The page has no text\.\]\Z"),
}


def as_value(tool: str, input: Json, result: str) -> tuple[str, bool]:
    """The text without those notes, and whether it is all that the call asked for."""
    for note in (_CORRECTED, *_NOTES.get(tool, ())):
        result = re.sub(note, "", result)
    if tool == "read" and (page := re.search(_NEXT_PAGE, result)):
        is_whole = int(page[2]) - int(page[1]) + 1 == input.get("limit")
        return (result[: page.start()] if is_whole else result), is_whole
    return result, not _LEFT_OUT.search(result)
