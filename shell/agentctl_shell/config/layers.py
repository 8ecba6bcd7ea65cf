"""Finds the layers of options that a run has, and merges them into its `Options`."""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from attrs import frozen

from agentctl_core.util.json import Json, dumps
from agentctl_shell import paths
from agentctl_shell.config import files, secrets, sources, trust
from agentctl_shell.config.options import NAMED_TABLES, OPTIONS, RULES, TABLES, Options
from agentctl_shell.config.profiles import profile_options
from agentctl_shell.config.validators import is_near, printable
from agentctl_shell.errors import UsageError

_REMEMBERED = frozenset(name for name, option in OPTIONS.items() if option.remembered) | frozenset(TABLES)
_ADDING_UP = frozenset(name for name, option in OPTIONS.items() if option.adds_up)
_OF_A_MODEL = ("model", "fallback_model", "tools", "until", "critic", "output_schema", "context_window")
# From lowest to highest. `overrides` is what a session remembers as having beaten its profile.
ORDER = ("user", "project", "session", "config", "profile", "overrides", "variables", "given")
# A session that had none of these gets none from a file that has changed since, or that another machine has.
_SETTLED_BY_SESSION = ("base_url", "agent", "system", "output_schema", "tools")


@frozen(eq=False, repr=False)
class Layer:
    rank: str  # one of ORDER
    values: Json  # its hooks are {rank: [hook]}, so that a layer given again replaces its own and no other's


def load_options(
    given: Mapping[str, Any],
    *,
    env: Mapping[str, str],
    cwd: Path,
    notify: Callable[[str], None],
    remembered: Json | None = None,
    check_paths: bool = True,
) -> Options:
    """`given` holds flags or keywords by option name; `remembered` is the session's `Settings.options`.

    Without `check_paths`, as for a cancel from another machine, what is wrong with the workspace is no obstacle.
    """
    stack = _Stack(given, env, cwd, remembered or {})
    for rank, source, values, base in stack.read(notify):
        stack.add(rank, source, sources.anchored(values, base, env))
    if stack.lapsed_trust and check_paths:
        raise stack.lapsed_trust
    if remembered is not None:
        stack.layers.append(Layer("session", stack.session_values()))

    plain, winners = _merge(stack.layers)
    merged, winners = _merge([*stack.layers, *_profile_layers(plain, winners, remembered or {})])
    merged["workspace"] = str(stack.workspace)
    if remembered and remembered.get("model") == "call":  # A flow's tool step asks no model, whoever goes on with it.
        merged = {name: value for name, value in merged.items() if name not in _OF_A_MODEL}
        merged |= {name: remembered[name] for name in _OF_A_MODEL if name in remembered}
    for name in ("model", "fallback_model"):  # A resume from another folder must find a script's file.
        provider, _, file = merged.get(name, "").partition("/")
        if provider == "script" and file and provider not in merged.get("providers", {}):
            merged[name] = f"script/{sources.absolute(file, cwd, env)}"
    values, keys = secrets.reveal(merged, stack.values_of)
    tables = {name: values.get(name, {}) for name in NAMED_TABLES}
    tables["mcp_servers"] = {name: each for name, each in tables["mcp_servers"].items() if not each.get("disabled")}
    options = Options(
        **{name: option.typed(values[name]) for name, option in OPTIONS.items() if name in values},
        **tables,
        hooks=_flat_hooks(values.get("hooks", {})),
        home=Path(env["HOME"]) if env.get("HOME") else None,
        config_files=tuple(dict.fromkeys([*stack.protected_files(), *map(Path, values.get("tools_from", ()))])),
        secrets=tuple(dict.fromkeys(keys + secrets.embedded_keys(values.get("store", "")))),
        remembered=dumps(_to_remember(merged, plain, winners) | stack.notes()),
    )
    if check_paths:
        _check_paths(options)
        _check_secrets(options, env)
    return options


def locate_store(given: Mapping[str, Any], *, env: Mapping[str, str], cwd: Path) -> str | None:
    """The `store` option alone, which is needed before a session can be opened."""
    store = _lone_option("store", given, env, cwd)
    return None if store is None else str(store)


def is_ephemeral(given: Mapping[str, Any], *, env: Mapping[str, str], cwd: Path) -> bool:
    return bool(_lone_option("ephemeral", given, env, cwd))


def _lone_option(name: str, given: Mapping[str, Any], env: Mapping[str, str], cwd: Path) -> object:
    stack = _Stack({each: given.get(each) for each in (name, "config", "workspace", "trust")}, env, cwd, {})
    if (value := stack.direct.get(name)) is not None:
        return value
    return next((values[name] for _, _, values, _ in reversed(stack.read(None)) if name in values), None)


def replay_options(given: Mapping[str, Any], *, env: Mapping[str, str], cwd: Path) -> Json:
    """The rules and limits among what is given and in the file that it names. No other layer counts."""
    flags = sources.checked(given)
    named = sources.read_config(sources.absolute(flags["config"], cwd, env)) if "config" in flags else {}
    layers = [Layer("config", named | {"hooks": {}}), Layer("given", flags | {"hooks": {}})]
    merged, _ = _merge([*layers, *_profile_layers(*_merge(layers), {})])
    return {name: value for name, value in merged.items() if name in OPTIONS and OPTIONS[name].replay}


def _merge(layers: Iterable[Layer]) -> tuple[Json, dict[str, str]]:
    """The values that hold, and the rank of the layer that set each last."""
    merged: Json = {}
    winners: dict[str, str] = {}
    endpoint_model = None
    for layer in sorted(layers, key=lambda layer: ORDER.index(layer.rank)):
        rank, values = layer.rank, layer.values
        if rank == "session":
            merged = {name: value for name, value in merged.items() if name not in _SETTLED_BY_SESSION}
        if "base_url" in values:
            endpoint_model = values.get("model")
        for name, value in values.items():
            if name in RULES:
                merged[name] = sorted({*merged.get(name, ()), *value})
            elif name == "label":
                merged[name] = list({each.partition("=")[0]: each for each in (*merged.get(name, ()), *value)}.values())
            elif name in _ADDING_UP or (name == "tools" and value and all(word[0] == "+" for word in value)):
                merged[name] = list(dict.fromkeys([*merged.get(name, ()), *value]))
            elif name in NAMED_TABLES or name == "hooks":
                merged[name] = merged.get(name, {}) | value
            else:
                merged[name] = value
            winners[name] = rank
    if endpoint_model and _provider(endpoint_model) != _provider(merged["model"]):
        merged.pop("base_url", None)  # it was given for one provider, and another's key must not go there
    return merged, winners


def _provider(model: str) -> str:
    return model.partition("/")[0]


def _flat_hooks(by_rank: Json) -> list[Json]:
    """Lower layers' hooks first. One that a lower layer has too runs once."""
    hooks: list[Json] = []
    for rank in ORDER:
        hooks += [hook for hook in by_rank.get(rank, ()) if hook not in hooks]
    return hooks


def _profile_layers(plain: Json, winners: dict[str, str], remembered: Json) -> list[Layer]:
    if "agent" not in plain:
        return []
    values = profile_options(plain["agent"], plain.get("agents", {}))
    if plain["agent"] != remembered.get("agent") or winners["agent"] == "given":
        return [Layer("profile", values)]
    overrides = {name: remembered[name] for name in values if name in remembered and name not in _ADDING_UP}
    return [Layer("profile", values), Layer("overrides", overrides)]


def _to_remember(merged: Json, plain: Json, winners: dict[str, str]) -> Json:
    """A profile is remembered by name and not by its values, so that they go when another is chosen."""
    from_profile = {name for name, rank in winners.items() if rank == "profile"} - {"model"}
    names = _REMEMBERED - from_profile - _ADDING_UP - {"mcp_config"}  # An MCP file's servers are remembered instead.
    added_up = {name: value for name, value in plain.items() if name in _ADDING_UP}
    return {name: value for name, value in merged.items() if name in names} | added_up


def _check_paths(options: Options) -> None:
    for flag, folders in (("-C", [options.workspace]), ("--add-dir", options.add_dir)):
        for folder in folders:
            if not os.path.isdir(folder):
                raise UsageError(f"{printable(folder)} is not a folder. Create it, or name another with {flag}.")
    if options.output_dir:
        output_folder(options.output_dir)


def _check_secrets(options: Options, env: Mapping[str, str]) -> None:
    """A name that is not set here may be set in other runs, but one that is a slip away from a set one is a mistake."""
    for name in (each for each in options.secret if each not in env):
        for meant in (each for each in env if is_near(name, each) and each not in options.secret):
            raise UsageError(f"--secret names {name}, which is not set. Did you mean {printable(meant)}? Name it too.")


def output_folder(folder: Path) -> Path:
    """The folder, if it can be made and written in."""
    nearest = next(filter(os.path.lexists, (folder, *folder.parents)))
    if not os.path.isdir(nearest):
        raise UsageError(f"{printable(nearest)} is not a folder. Name another with --output-dir.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise UsageError(f"You can't write in {printable(nearest)}. Name another folder with --output-dir.")
    return folder


class _Stack:
    """The layers of one run, and where each came from."""

    def __init__(self, given: Mapping[str, Any], env: Mapping[str, str], cwd: Path, remembered: Json) -> None:
        self.env, self.cwd, self.remembered = env, cwd, remembered
        self.variables, self.given = sources.from_variables(env), sources.checked(given)
        self.direct = self.variables | self.given
        self.workspace = sources.absolute(self.direct.get("workspace") or remembered.get("workspace", "."), cwd, env)
        self.user_file = paths.config_dir(env) / "config.toml"
        self.layers: list[Layer] = []
        self.loaded: dict[str, Json] = {}  # by source, with their keys
        self.named_files: dict[str, str] = dict(remembered.get("files", {}))  # path: "config" or "mcp"
        self.trusted_digest: str | None = remembered.get("trusted_digest")
        self.lapsed_trust: UsageError | None = None

    def read(self, notify: Callable[[str], None] | None) -> list[tuple[str, str, Json, Path]]:
        """From the lowest layer up: its rank, source, checked values, and the folder that its paths start from.

        Without `notify`, an untrusted project's file is left out whole, so that a fault in it stops only runs.
        """
        found = []
        user = sources.read_config(self.user_file) if os.path.isfile(self.user_file) else {}
        found.append(("user", str(self.user_file), user, self.user_file.parent))
        config = sources.absolute(self.direct["config"], self.cwd, self.env) if "config" in self.direct else None
        file = trust.project_file(self.workspace)
        if not file or files.real(file) != config:
            values = self._project_values(file, user, notify)
            found += [("project", str(file), values, file.parent)] if file else []
        if config:
            source = self._source_for(config, "config")
            found.append(("config", source, sources.read_config(config), sources.folder_of(config, self.cwd)))
        found.append(("variables", "an AGENTCTL_* variable", self.variables, self.cwd))
        found.append(("given", "a flag or keyword", self.given, self.cwd))
        return found

    def _project_values(self, file: Path | None, user: Json, notify: Callable[[str], None] | None) -> Json:
        project = trust.read_project(file) if file else None
        if project and (
            self.direct.get("trust") or self.trusted_digest == project.digest or trust.is_trusted(project, self.env)
        ):
            self.trusted_digest = project.digest
            return project.values()
        self.lapsed_trust = trust.lapse(self.workspace, file, self.env, by_session=bool(self.trusted_digest))
        if self.lapsed_trust and project and not notify and "store" in project.values():
            raise self.lapsed_trust  # Going on would show another store's sessions.
        if not project or not notify or self.lapsed_trust:
            return {}
        values = project.values()
        if ignored := trust.needing_trust(values, user):
            notify(trust.notice(project, ignored))
        return {name: value for name, value in values.items() if name not in ignored}

    def _source_for(self, file: Path, kind: str) -> str:
        if not os.path.isfile(file):
            return f"the pipe {file}"
        self.named_files[str(file)] = kind
        return str(file)

    def add(self, rank: str, source: str, values: Json) -> None:
        for file in map(Path, values.get("mcp_config", ())):
            self.add(rank, self._source_for(file, "mcp"), sources.read_mcp_config(file, self.cwd, self.env))
        self.loaded[source] = values
        concealed = secrets.conceal(values, source)
        if "hooks" in concealed:
            concealed["hooks"] = {rank: concealed["hooks"]}
        self.layers.append(Layer(rank, concealed))

    def session_values(self) -> Json:
        forgotten = RULES if self.direct.get("reset_rules") else ()
        return {name: value for name, value in self.remembered.items() if name in _REMEMBERED and name not in forgotten}

    def values_of(self, source: str) -> Json:
        """A source's values with their keys. Only a file that the user named is read for this alone."""
        if source not in self.loaded and source in self.named_files:
            file, is_mcp = Path(source), self.named_files[source] == "mcp"
            self.loaded[source] = (
                sources.read_mcp_config(file, self.cwd, self.env) if is_mcp else sources.read_config(file)
            )
        return self.loaded.get(source, {})

    def notes(self) -> Json:
        """What a session remembers of its sources."""
        notes = {"files": self.named_files, "trusted_digest": self.trusted_digest}
        return {name: value for name, value in notes.items() if value}

    def protected_files(self) -> list[Path]:
        projects = trust.candidates(self.workspace)
        return [files.real(file) for file in (self.user_file, *projects, *map(Path, self.named_files))]
