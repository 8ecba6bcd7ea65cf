"""The `write` and `edit` tools."""

import os

from attrs import frozen

from agentctl_core.effects import Execute
from agentctl_core.inputs import Preparation
from agentctl_core.messages import ToolResult
from agentctl_core.permissions.rules import is_hidden
from agentctl_core.util.json import Json, well_formed
from agentctl_shell.ports import CallContext
from agentctl_shell.redaction import MASK, write_back
from agentctl_shell.redaction.secret_files import is_secret_file
from agentctl_shell.tools.files import edit_text
from agentctl_shell.tools.files.atomic_replace import FileVersion, locked, replace, snapshot
from agentctl_shell.tools.files.content import MAX_FILE_BYTES, Watch
from agentctl_shell.tools.files.near_miss import NOT_FOUND, missing_text, no_file
from agentctl_shell.tools.files.preview import diff
from agentctl_shell.tools.files.workspace import Bounds, Refused

_READ_AGAIN = "Read it and try again."


@frozen
class _Plan:
    before: bytes | None  # None if the file is new
    after: bytes
    data: bytes  # `after` in the file's encoding
    output: str


def prepare(bounds: Bounds, path: str, tool: str, input: Json) -> Preparation:
    """An earlier call of the turn may yet change the file, so what fails now is no refusal."""
    shown, digest = bounds.shown(path), ""
    try:
        present = snapshot(path, shown)
        digest = present.digest
        plan = _plan(bounds, path, present, tool, input)
        return Preparation(path, digest, diff(shown, plan.before, plan.after, bounds.redactor))
    except edit_text.NotFound:
        why = "`old` was not found."
    except (Refused, OSError) as error:
        why = well_formed(str(error))
    old, new = (
        well_formed(str(input.get(key, ""))).encode() for key in ("old", "new" if tool == "edit" else "content")
    )
    wanted = diff(shown, old + b"\n" * bool(old), new.removesuffix(b"\n") + b"\n", bounds.redactor)
    return Preparation(path, digest, f"[As the file is now, this would fail: {why}]\n{wanted}")


def change(bounds: Bounds, path: str, tool: str, call: Execute, context: CallContext) -> ToolResult:
    if context.stop.is_set():
        raise Refused("Stopped before it began. Nothing was changed.", "cancelled")
    shown, watch = bounds.shown(path), Watch(call, context)
    with locked(path, watch):
        if bounds.resolve(call.input.get("path"), "change") != path:  # It may have waited for its turn.
            raise Refused("The path leads elsewhere than when the call was permitted. Nothing was done.", "denied")
        if tool == "edit" and (os.path.isdir(path) or not os.path.exists(path)):
            raise Refused(f"{no_file(path, bounds, call.hidden, watch)}\nFor a new file, use `write`.")
        present = snapshot(path, shown)
        if call.digest not in (None, present.digest):
            raise Refused(f"{shown} has changed since this call was reviewed, so it was left alone. {_READ_AGAIN}")
        try:
            plan = _plan(bounds, path, present, tool, call.input)
        except edit_text.NotFound as absent:
            may_quote = not is_hidden(call.hidden, path, bounds.root)
            raise Refused(missing_text(absent.text, absent.old, bounds.redactor) if may_quote else NOT_FOUND) from None
        # An edit keeps what others have changed, but the agent still hasn't seen that.
        is_known = present.data is None or call.seen in (None, present.digest)
        if plan.data == present.data:
            seen = (path, present.digest) if is_known or tool == "write" else None
            return ToolResult(f"{shown} already has this content.", seen=seen)
        if tool == "write" and not is_known:
            raise Refused(f"{shown} has changed since you last saw it, so it was left alone. {_READ_AGAIN}")
        if tool == "write" and not call.digest and _loses_secret(bounds, path, plan):
            raise Refused(f"{shown} holds secrets that this would erase, so it was left alone. {write_back.REMEDY}")
        if present.status and not os.access(path, os.W_OK):
            raise Refused(f"{shown} is read-only.")
        return replace(path, present, plan.data, plan.output, call, context.folder, is_seen=is_known)


def _loses_secret(bounds: Bounds, path: str, plan: _Plan) -> bool:
    """The model can't copy a secret that it never saw, so only a person who saw the diff may let one go."""
    return is_secret_file(path) and write_back.drops_secret(plan.before or b"", plan.after, bounds.redactor)


def _plan(bounds: Bounds, path: str, present: FileVersion, tool: str, input: Json) -> _Plan:
    shown = bounds.shown(path)
    bounds.redactor.learn([path])
    document = None if present.data is None else edit_text.decoded(present.data)
    if tool == "write":
        before = document.text if document else None if present.data is None else b"[binary content]\n"
        document, new = document or edit_text.Document(b""), _text(input, "content")
        after = edit_text.overwritten(document, new)
        output = f"{'Created' if present.data is None else 'Overwrote'} {shown}."
    elif document is None:
        raise Refused(f"{shown} is a binary file." if present.data else f"{shown} doesn't exist.")
    else:
        before, new = document.text, _text(input, "new")
        after, count = edit_text.edited(before, _text(input, "old"), new, input.get("replace_all") is True)
        output = f"Edited {shown}: {count} replacement{'s' * (count != 1)}."
    has_mask = write_back.stands_for_secret(input["content" if tool == "write" else "new"])
    if write_back.replaces_secret(document.text, after, bounds.redactor) or (has_mask and is_secret_file(path)):
        raise Refused(
            f"Nothing was changed: this would put {MASK} in a secret's place in {shown}. "
            f"{write_back.EXPLANATION} {write_back.REMEDY}"
        )
    if has_mask:
        output += f" It has the text {MASK}, and not the secret that this may stand for."
    data = document.encoded(after)
    if len(data) > MAX_FILE_BYTES:
        raise Refused(f"{shown} would be larger than {MAX_FILE_BYTES // 10**6} MB, the limit for a change.")
    return _Plan(before, after, data, output)


def _text(input: Json, key: str) -> bytes:
    value = input.get(key)
    if not isinstance(value, str):
        raise Refused(f"`{key}` must be a string.")
    return well_formed(value).encode()
