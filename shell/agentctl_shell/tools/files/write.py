"""The `write` and `edit` tools."""

import os

from attrs import frozen

from agentctl_core.effects import Execute
from agentctl_core.inputs import Preparation
from agentctl_core.messages import ToolResult
from agentctl_core.util.json import Json, well_formed
from agentctl_shell.ports import CallContext
from agentctl_shell.tools.files import edit_text
from agentctl_shell.tools.files.atomic_replace import FileVersion, replace, snapshot
from agentctl_shell.tools.files.preview import diff
from agentctl_shell.tools.files.workspace import Bounds, Refused
from agentctl_shell.writer import settled as settled


@frozen
class _Plan:
    before: str | None  # None if the file is new
    after: str
    data: bytes
    output: str


def prepare(bounds: Bounds, path: str, tool: str, input: Json) -> Preparation:
    """An earlier call of the turn may yet change the file, so what fails now is no refusal."""
    shown, digest = bounds.shown(path), ""
    try:
        present = snapshot(path, shown)
        digest = present.digest
        plan = _plan(bounds, shown, present, tool, input)
        return Preparation(path, digest, diff(shown, plan.before, plan.after, bounds.redactor()))
    except (Refused, OSError) as error:
        old, new = (str(input.get(key, "")) for key in ("old", "new" if tool == "edit" else "content"))
        wanted = diff(shown, old + "\n" * bool(old), new.removesuffix("\n") + "\n", bounds.redactor())
        return Preparation(path, digest, f"[As the file is now, this would fail: {well_formed(str(error))}]\n{wanted}")


def change(bounds: Bounds, path: str, tool: str, call: Execute, context: CallContext) -> ToolResult:
    if context.stop.is_set():
        raise Refused("Stopped before it began. Nothing was changed.", "cancelled")
    shown = bounds.shown(path)
    if bounds.resolve(call.input.get("path"), "change") != path:  # it may have waited for its turn
        raise Refused("The path leads elsewhere than when the call was permitted. Nothing was done.", "denied")
    present = snapshot(path, shown)
    if call.digest not in (None, present.digest):
        raise Refused(f"{shown} has changed since this call was reviewed, so it was left alone. Read it and try again.")
    plan = _plan(bounds, shown, present, tool, call.input)
    if plan.data == present.data:
        return ToolResult(f"{shown} already has this content.")
    if present.status and not os.access(path, os.W_OK):
        raise Refused(f"{shown} is read-only.")
    return replace(path, present, plan.data, plan.output, call, context.folder)


def _plan(bounds: Bounds, shown: str, present: FileVersion, tool: str, input: Json) -> _Plan:
    document = None if present.data is None else edit_text.decoded(present.data)
    if tool == "write":
        before = document.text if document else None if present.data is None else "[binary content]\n"
        document = document or edit_text.Document("")
        after = edit_text.overwritten(document, _text(input, "content"))
        output = f"{'Created' if present.data is None else 'Overwrote'} {shown}."
    elif document is None:
        raise Refused(
            f"{shown} is a binary file." if present.data else f"{shown} doesn't exist. `write` creates files."
        )
    else:
        before, old, new = document.text, _text(input, "old"), _text(input, "new")
        after, count = edit_text.edited(before, old, new, input.get("replace_all") is True)
        output = f"Edited {shown}: {count} replacement{'s' * (count != 1)}."
    edit_text.check_keys_survive(document.text, after, bounds.redactor())
    data = document.encoded(after)
    if len(data) > edit_text.MAX_FILE_BYTES:
        raise Refused(f"{shown} would be larger than {edit_text.MAX_FILE_BYTES // 10**6} MB, the limit for a change.")
    return _Plan(before, after, data, output)


def _text(input: Json, key: str) -> str:
    value = input.get(key)
    if not isinstance(value, str):
        raise Refused(f"`{key}` must be a string.")
    return well_formed(value)
