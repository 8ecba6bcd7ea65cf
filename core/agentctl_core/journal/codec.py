"""Values as plain JSON data, and back. Every run writes; only a reader pays for importing cattrs."""

from collections.abc import Callable
from functools import cache
from typing import Any

import attrs

from agentctl_core import facts as f
from agentctl_core import inputs as i
from agentctl_core import pieces as p
from agentctl_core.journal.upgrade import upgraded_settings
from agentctl_core.settings import Settings

# Members of a union are stored under these tags. A class may be renamed, but its tag is the format and stays.
_TAGGED: dict[str, type] = {
    "Begin": i.Begin, "Amend": i.Amend, "Fork": i.Fork, "HandOver": i.HandOver, "Steer": i.Steer, "Decide": i.Decide,
    "Cancel": i.Cancel, "Streamed": i.Streamed, "Prepared": i.Prepared, "Progressed": i.Progressed,
    "Returned": i.Returned, "Recovered": i.Recovered, "HookAnswered": i.HookAnswered, "ChoreDone": i.ChoreDone,
    "Woke": i.Woke,

    "Delta": p.Delta, "CallOpened": p.CallOpened, "CallClosed": p.CallClosed, "NativeBlock": p.NativeBlock,
    "Metered": p.Metered, "Stopped": p.Stopped, "Failure": p.Failure,

    "Configured": f.Configured, "RunStarted": f.RunStarted, "RunFinished": f.RunFinished, "HandedOver": f.HandedOver,
    "Warned": f.Warned, "WorkspaceCaptured": f.WorkspaceCaptured, "BackgroundStopped": f.BackgroundStopped,
    "ArtifactsSaved": f.ArtifactsSaved, "Forked": f.Forked, "PhaseChanged": f.PhaseChanged, "Concluded": f.Concluded,
    "MessageQueued": f.MessageQueued, "UserSaid": f.UserSaid, "ModelNotified": f.ModelNotified,
    "TurnStarted": f.TurnStarted, "TurnCompleted": f.TurnCompleted, "MessageStarted": f.MessageStarted,
    "MessageCompleted": f.MessageCompleted, "RetryScheduled": f.RetryScheduled, "ModelChanged": f.ModelChanged,
    "Compacted": f.Compacted, "RequestRepaired": f.RequestRepaired, "CheckStarted": f.CheckStarted,
    "CheckCompleted": f.CheckCompleted, "CheckDropped": f.CheckDropped, "CallAnnounced": f.CallAnnounced,
    "CallDetected": f.CallDetected, "CallPrepared": f.CallPrepared, "ReviewRequested": f.ReviewRequested,
    "Reviewed": f.Reviewed, "ToolStarted": f.ToolStarted, "ToolProgressed": f.ToolProgressed,
    "ToolRecovered": f.ToolRecovered, "ResultHeld": f.ResultHeld, "ToolCompleted": f.ToolCompleted,
    "HookRan": f.HookRan, "ChildSpawned": f.ChildSpawned, "ChildFinished": f.ChildFinished,
    "ArtifactChanged": f.ArtifactChanged,
}  # fmt: skip
_TAGS = {cls: tag for tag, cls in _TAGGED.items()}
_SCALARS = frozenset({int, float, bool, type(None)})
_NEVER = object()


@cache
def _layout(cls: type) -> tuple[dict[str, str], tuple[tuple[str, object], ...]]:
    """A class's tag, and for each field the value at which it is left out. A default that is policy never is."""
    fields = [
        (each.name, _NEVER if each.default or each.default is attrs.NOTHING or cls is Settings else each.default)
        for each in attrs.fields(cls)
    ]
    return {"type": _TAGS[cls]} if cls in _TAGS else {}, tuple(fields)


def unstructure(
    value: Any, string: Callable[[str], str] = str, settings: Callable[[Settings], Any] | None = None
) -> Any:
    """The value as plain data, with each string passed through `string`. `settings` may stand in for their part."""
    cls: Any = type(value)
    if cls is str:
        return string(value)
    if cls in _SCALARS:
        return value
    if cls is tuple or cls is list:
        return [unstructure(each, string, settings) for each in value]
    if cls is dict:
        return {name: unstructure(each, string) for name, each in value.items()}
    if settings and cls is Settings:
        return settings(value)
    tag, fields = _layout(cls)
    plain: dict[str, Any] = tag.copy()
    for name, omitted in fields:
        each = getattr(value, name)
        if each is not omitted and (omitted is _NEVER or omitted is None or each != omitted):
            kind = type(each)  # Most fields are leaves, and a call for each would double the cost.
            plain[name] = (
                string(each) if kind is str else each if kind in _SCALARS else unstructure(each, string, settings)
            )
    return plain


@cache
def _converter() -> Any:
    from cattrs import Converter

    converter = Converter(detailed_validation=False)
    converter.register_structure_hook(p.Piece, structure)
    converter.register_structure_hook(i.Letter, structure)
    converter.register_structure_hook(str, _as_string)
    read_settings = converter.get_structure_hook(Settings)
    converter.register_structure_hook(
        Settings,
        lambda plain, _: plain if type(plain) is Settings else read_settings(upgraded_settings(plain), Settings),
    )
    return converter


def _as_string(plain: object, _: type) -> str:
    if not isinstance(plain, str):
        raise TypeError(f"expected a string, found {type(plain).__name__}")
    return plain


@cache
def _reader(cls: type) -> Callable[[Any], Any]:
    from cattrs.errors import CattrsError

    hook = _converter().get_structure_hook(cls)

    def read(plain: Any) -> Any:
        try:
            return hook(plain, cls)
        except (CattrsError, OverflowError) as error:
            raise ValueError(error) from None

    return read


@cache
def _tagged_reader(tag: str, expected: Any) -> Callable[[Any], Any]:
    cls = _TAGGED.get(tag)
    if cls is None or not issubclass(cls, expected):
        raise ValueError(f"unknown type {tag!r}")
    return _reader(cls)


def structure_settings(plain: Any) -> Settings:
    """`structure` takes the result in place of the plain data."""
    settings: Settings = _reader(Settings)(plain)
    return settings


def structure(plain: Any, expected: Any) -> Any:
    """A member of the `expected` union or base class. Raises ValueError, TypeError or LookupError on other data."""
    return _tagged_reader(plain["type"], expected)(plain)
