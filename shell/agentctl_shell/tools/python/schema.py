"""From Python types and docstrings to JSON Schema."""

import dataclasses
import inspect
import re
import types
import typing
from collections import abc
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from pathlib import Path
from typing import Annotated, Any, Literal, NotRequired, Required, get_args, get_origin, get_type_hints
from uuid import UUID

import attrs
from attrs import frozen

from agentctl_core.util.json import Json
from agentctl_shell.errors import UsageError

MAX_NESTING = 24
NO_DEFAULT = inspect.Parameter.empty

_SCALARS: dict[Any, Json] = {
    Any: {},
    object: {},
    str: {"type": "string"},
    int: {"type": "integer"},
    float: {"type": "number"},
    bool: {"type": "boolean"},
    types.NoneType: {"type": "null"},
    datetime: {"type": "string", "format": "date-time"},
    date: {"type": "string", "format": "date"},
    time: {"type": "string", "format": "time"},
    UUID: {"type": "string", "format": "uuid"},
    Decimal: {"type": "string", "description": "A decimal number"},
    Path: {"type": "string"},
}
_ARRAYS = (list, set, frozenset, abc.Sequence, abc.MutableSequence, abc.Set, abc.MutableSet)
_SUBSCHEMAS = {"items", "prefixItems", "additionalProperties", "propertyNames", "anyOf", "oneOf", "allOf", "not"}
_MAPS = (dict, abc.Mapping, abc.MutableMapping)

_TITLES = "Args|Arguments|Parameters|Params|Other Parameters|Attributes"
_INDENTED = r"(?:\n*[ \t].*\n)"
_PARAMETER_SECTION = re.compile(
    rf"^(?:{_TITLES}):\n{_INDENTED}+"  # Google
    rf"|^(?:{_TITLES})\n-+\n(?:\n*\w[\w, ]*(?::.*)?\n{_INDENTED}+|\w+ :.*\n)+"  # NumPy
    rf"|^:(?:param|parameter|arg|argument|key|keyword|attribute|type) .*\n{_INDENTED}*",  # Sphinx
    re.MULTILINE,
)


class UndefinedType(UsageError):
    """An annotation can't be evaluated, or not yet."""


@frozen
class Field:
    """A parameter of a function, or an attribute of a record."""

    name: str
    type: Any
    required: bool
    default: object = NO_DEFAULT


def is_union(kind: Any) -> bool:
    return get_origin(kind) in (typing.Union, types.UnionType)


def is_record(kind: Any) -> bool:
    return isinstance(kind, type) and (attrs.has(kind) or dataclasses.is_dataclass(kind) or _is_typed_dict(kind))


def is_model(kind: Any) -> bool:
    """Whether it is a Pydantic model, which writes its own schema and validates its own values."""
    return isinstance(kind, type) and hasattr(kind, "model_json_schema")


def _is_typed_dict(kind: type) -> bool:
    return issubclass(kind, dict) and hasattr(kind, "__required_keys__")


def schema_of(kind: Any, where: str) -> Json:
    writer = _Writer()
    return writer.whole(writer.describe(kind, where))


def schema_of_fields(fields: list[Field], notes: dict[str, str], where: str) -> Json:
    writer = _Writer()
    return writer.whole(writer.table(fields, notes, where))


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


def hints_of(owner: Any, where: str, **namespaces: Any) -> dict[str, Any]:
    try:
        return get_type_hints(owner, include_extras=True, **namespaces)
    except NameError as error:
        raise UndefinedType(f"A type of {where} is unknown: {error}. Define it at its module's top.") from None
    except (AttributeError, SyntaxError, TypeError) as error:
        raise UndefinedType(f"An annotation of {where} is not a type: {error}.") from None


def fields_of(record: Any) -> list[Field]:
    hints = hints_of(record, f"`{record.__name__}`", localns={record.__name__: record})
    if attrs.has(record):
        return [
            Field(each.name, hints.get(each.name, each.type or Any), each.default is attrs.NOTHING, each.default)
            for each in attrs.fields(record)
            if each.init
        ]
    if dataclasses.is_dataclass(record):
        missing = dataclasses.MISSING
        only_init = {name: kind.type for name, kind in hints.items() if isinstance(kind, dataclasses.InitVar)}
        hints |= only_init
        return [
            Field(each.name, hints[each.name], each.default is missing is each.default_factory, each.default)
            for each in record.__dataclass_fields__.values()
            if each.name in only_init or (each.init and each in dataclasses.fields(record))
        ]
    return [_key(name, kind, name in record.__required_keys__) for name, kind in hints.items()]


def _key(name: str, kind: Any, required: bool) -> Field:
    """A TypedDict misses Required and NotRequired where its annotations are strings."""
    if get_origin(kind) in (Required, NotRequired):
        return Field(name, get_args(kind)[0], get_origin(kind) is Required)
    return Field(name, kind, required)


def _choices(options: abc.Iterable[Any], where: str) -> Json:
    values = [each.value if isinstance(each, Enum) else each for each in options]
    kinds = {type(each) for each in values}
    if not kinds <= {str, int, float, bool, types.NoneType}:
        raise UsageError(f"{where} has choices that JSON can't hold. Use strings or numbers.")
    return (_SCALARS[kinds.pop()] if len(kinds) == 1 else {}) | {"enum": values}


class _Writer:
    """Records are written in place, as every provider takes them. Only one that holds itself needs a reference."""

    def __init__(self) -> None:
        self._open: list[type] = []
        self._recursive: dict[object, str] = {}
        self._definitions: Json = {}

    def whole(self, schema: Json) -> Json:
        return schema | {"$defs": self._definitions} if self._definitions else schema

    def table(self, fields: list[Field], notes: dict[str, str], where: str) -> Json:
        properties = {each.name: self._property(each, notes.get(each.name), where) for each in fields}
        required = [each.name for each in fields if each.required]
        return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}

    def _property(self, field: Field, note: str | None, where: str) -> Json:
        schema = self.describe(field.type, f"{where}.{field.name}")
        given = NO_DEFAULT if field.required else field.default  # attrs says "no default" with an enum's member
        default = given.value if isinstance(given, Enum) else given
        is_shown = type(default) in (str, int, bool) or (type(default) is float and abs(default) < float("inf"))
        return schema | ({"description": note} if note else {}) | ({"default": default} if is_shown else {})

    def describe(self, kind: Any, where: str) -> Json:
        origin, arguments = get_origin(kind) or kind, get_args(kind)
        if origin is Annotated:
            notes = [each for each in arguments[1:] if isinstance(each, str)]
            return self.describe(arguments[0], where) | ({"description": " ".join(notes)} if notes else {})
        if origin is Literal:
            return _choices(arguments, where)
        if is_union(kind):
            return {"anyOf": [self.describe(each, where) for each in arguments]}
        if isinstance(kind, typing.NewType):
            return self.describe(kind.__supertype__, where)
        if type(kind).__name__ == "TypeAliasType" and where.count(".") < MAX_NESTING:
            return self.describe(kind.__value__, f"{where}.{kind.__name__}")
        if isinstance(kind, type) and issubclass(kind, Enum):
            return _choices(kind, where)
        if is_model(kind):
            return self._model(kind, where)
        if is_record(kind):
            return self._record(kind, where)
        if origin in (tuple, *_ARRAYS, *_MAPS):
            return self._container(origin, arguments, where)
        if isinstance(kind, type) and kind in _SCALARS:
            return dict(_SCALARS[kind])
        raise UsageError(
            f"{where} has the type {inspect.formatannotation(kind)}, for which agentctl has no schema. Use str, "
            "int, float, bool, an enum, a Literal, a dataclass, an attrs class, a TypedDict, "
            "a Pydantic model, or a list, dict or union of those."
        )

    def _container(self, origin: Any, arguments: tuple[Any, ...], where: str) -> Json:
        if origin in _MAPS:
            keys, values = (self.describe(each, where) for each in arguments or (str, Any))
            if keys.get("type", "string") != "string" or "anyOf" in keys:
                raise UsageError(f"{where} has keys that are not strings, as JSON's are. Use dict[str, …].")
            names = {"propertyNames": keys} if "enum" in keys else {}
            return {"type": "object", "additionalProperties": values or True, **names}
        if origin is tuple and arguments and arguments[-1] is not Ellipsis:
            items = [self.describe(each, where) for each in arguments]
            shape = {"items": items[0]} if all(each == items[0] for each in items) else {"prefixItems": items}
            return {"type": "array", **shape, "minItems": len(items), "maxItems": len(items)}
        return {"type": "array", "items": self.describe(arguments[0], where) if arguments else {}}

    def _record(self, record: type, where: str) -> Json:
        if record in self._open:
            return self._reference(record, record.__name__)
        if len(self._open) == MAX_NESTING:
            raise UsageError(f"{where} is nested more than {MAX_NESTING} deep. Flatten it.")
        written = vars(record).get("__doc__") or ""
        description, notes = read_docstring("" if written.startswith(f"{record.__name__}(") else written)
        self._open.append(record)
        schema = self.table(fields_of(record), notes, where) | ({"description": description} if description else {})
        self._open.pop()
        if record in self._recursive:
            self._definitions[self._recursive[record]] = schema
        return schema

    def _reference(self, key: object, name: str) -> Json:
        name = self._recursive.setdefault(key, f"{name}{len(self._recursive) or ''}")
        return {"$ref": f"#/$defs/{name}"}

    def _model(self, model: Any, where: str) -> Json:
        """Pydantic's own schema, made like a record's: written in place, with no titles and no unknown keys."""
        try:
            whole = model.model_json_schema(ref_template="{model}")
        except Exception as error:
            cause = str(error).partition("\n")[0]
            raise UndefinedType(f"{where} has the type {model.__name__}, which has no JSON schema: {cause}") from None
        definitions = whole.pop("$defs", {})

        def rewrite(schema: Any, enclosing: tuple[str, ...]) -> Any:
            if isinstance(schema, list):
                return [rewrite(each, enclosing) for each in schema]
            if not isinstance(schema, dict):
                return schema
            kept = {key: value for key, value in schema.items() if key not in ("$ref", "title", "discriminator")}
            for key in kept.keys() & _SUBSCHEMAS:
                kept[key] = rewrite(kept[key], enclosing)
            for key in kept.keys() & {"properties", "patternProperties"}:
                kept[key] = {name: rewrite(each, enclosing) for name, each in kept[key].items()}
                kept.setdefault("additionalProperties", False)
            if (name := schema.get("$ref", "")) not in definitions:
                return kept
            if name in enclosing:
                return self._reference((model, name), name) | kept
            target = rewrite(definitions[name], (*enclosing, name))
            if (model, name) in self._recursive:
                self._definitions[self._recursive[model, name]] = target
            return target | kept

        return dict(rewrite(whole, ()))
