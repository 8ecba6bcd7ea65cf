"""Finds the layers of one invocation, and merges them into its Options."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from agentctl_core.util.json import Json
from agentctl_shell import paths
from agentctl_shell.config import files, layers, secrets, trust
from agentctl_shell.config.merging import Layer, flat_hooks, merge
from agentctl_shell.config.options import Options
from agentctl_shell.config.profiles import profile_options
from agentctl_shell.config.table import OPTIONS, RULES, TABLES
from agentctl_shell.config.validators import printable
from agentctl_shell.errors import UsageError

_REMEMBERED = frozenset(name for name, option in OPTIONS.items() if option.remembered) | frozenset(TABLES)


def load_options(
    given: Mapping[str, Any],
    *,
    env: Mapping[str, str],
    cwd: Path,
    notify: Callable[[str], None],
    remembered: Json | None = None,
    check_paths: bool = True,
) -> Options:
    """`given` holds flags or keywords by option name; `remembered` is the session's `Settings.options`."""
    sources = _Sources(given, env, cwd, remembered or {})
    for rank, source, values, base in sources.read(notify):
        sources.add(rank, source, layers.anchored(values, base, env))
    if remembered is not None:
        sources.layers.append(Layer("session", sources.session_values()))

    plain, winners = merge(sources.layers)
    merged, winners = merge([*sources.layers, *_profile_layers(plain, winners, remembered or {})])
    merged["workspace"] = str(sources.workspace)
    values, keys = secrets.reveal(merged, sources.values_of)
    options = Options(
        values | {"hooks": flat_hooks(values.get("hooks", {}))},
        remembered=_to_remember(merged, plain, winners) | sources.notes(),
        config_files=[*sources.protected_files(), *map(Path, values.get("tools_from", ()))],
        secrets=keys + secrets.embedded_keys(values.get("store", "")),
    )
    if check_paths:
        _check_paths(options)
    return options


def locate_store(given: Mapping[str, Any], *, env: Mapping[str, str], cwd: Path) -> str | None:
    """The `store` option alone, which is needed before a session can be opened."""
    store = _lone_option("store", given, env, cwd)
    return None if store is None else str(store)


def is_ephemeral(given: Mapping[str, Any], *, env: Mapping[str, str], cwd: Path) -> bool:
    return bool(_lone_option("ephemeral", given, env, cwd))


def _lone_option(name: str, given: Mapping[str, Any], env: Mapping[str, str], cwd: Path) -> object:
    sources = _Sources({each: given.get(each) for each in (name, "config", "workspace", "trust")}, env, cwd, {})
    if (value := sources.direct.get(name)) is not None:
        return value
    return next((values[name] for _, _, values, _ in reversed(sources.read(None)) if name in values), None)


def _profile_layers(plain: Json, winners: dict[str, str], remembered: Json) -> list[Layer]:
    if "agent" not in plain:
        return []
    values = profile_options(plain["agent"], plain.get("agents", {}))
    if plain["agent"] != remembered.get("agent") or winners["agent"] == "given":
        return [Layer("profile", values)]
    overrides = {name: remembered[name] for name in values if name in remembered and name not in RULES}
    return [Layer("profile", values), Layer("overrides", overrides)]


def _to_remember(merged: Json, plain: Json, winners: dict[str, str]) -> Json:
    """A profile is remembered by name and not by its values, so that they go when another is chosen."""
    from_profile = {name for name, rank in winners.items() if rank == "profile"} - {"model"}
    names = _REMEMBERED - from_profile - {*RULES, "mcp_config"}  # an MCP file's servers are remembered instead
    rules = {name: plain[name] for name in RULES if name in plain}
    return {name: value for name, value in merged.items() if name in names} | rules


def _check_paths(options: Options) -> None:
    for flag, folders in (("-C", [options.workspace]), ("--add-dir", options.add_dir)):
        for folder in folders:
            if not os.path.isdir(folder):
                raise UsageError(f"{printable(folder)} is not a folder. Create it, or name another with {flag}.")
    if options.output_dir:
        output_folder(options.output_dir)


def output_folder(folder: Path) -> Path:
    """The folder, if it can be made and written in."""
    nearest = next(filter(os.path.lexists, (folder, *folder.parents)))
    if not os.path.isdir(nearest):
        raise UsageError(f"{printable(nearest)} is not a folder. Name another with --output-dir.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise UsageError(f"You can't write in {printable(nearest)}. Name another folder with --output-dir.")
    return folder


class _Sources:
    """Where the options of one invocation come from."""

    def __init__(self, given: Mapping[str, Any], env: Mapping[str, str], cwd: Path, remembered: Json) -> None:
        self.env, self.cwd, self.remembered = env, cwd, remembered
        self.variables, self.given = layers.from_variables(env), layers.checked(given)
        self.direct = self.variables | self.given
        self.workspace = layers.absolute(self.direct.get("workspace") or remembered.get("workspace", "."), cwd, env)
        self.user_file = paths.config_dir(env) / "config.toml"
        self.layers: list[Layer] = []
        self.loaded: dict[str, Json] = {}  # by source, with their keys
        self.named_files: dict[str, str] = dict(remembered.get("files", {}))  # path: "config" or "mcp"
        self.trusted_digest: str | None = remembered.get("trusted_digest")

    def read(self, notify: Callable[[str], None] | None) -> list[tuple[str, str, Json, Path]]:
        """From the lowest layer up: its rank, source, checked values, and the folder that its paths start from.

        Without `notify`, an untrusted project's file is left out whole, so that a fault in it stops only runs.
        """
        found = []
        user = layers.read_config(self.user_file) if os.path.isfile(self.user_file) else {}
        found.append(("user", str(self.user_file), user, self.user_file.parent))
        config = layers.absolute(self.direct["config"], self.cwd, self.env) if "config" in self.direct else None
        project = trust.project_file(self.workspace)
        if project and files.real(project) != config:
            found.append(("project", str(project), self._project_values(project, user, notify), project.parent))
        if config:
            source = self._source_for(config, "config")
            found.append(("config", source, layers.read_config(config), layers.folder_of(config, self.cwd)))
        found.append(("variables", "an AGENTCTL_* variable", self.variables, self.cwd))
        found.append(("given", "a flag or keyword", self.given, self.cwd))
        return found

    def _project_values(self, file: Path, user: Json, notify: Callable[[str], None] | None) -> Json:
        project = trust.read_project(file)
        if self.direct.get("trust") or self.trusted_digest == project.digest or trust.is_trusted(project, self.env):
            self.trusted_digest = project.digest
            return project.values()
        if not notify:
            return {}
        values = project.values()
        if ignored := trust.needing_trust(values, user):
            notify(trust.notice(project, ignored, self.env))
        return {name: value for name, value in values.items() if name not in ignored}

    def _source_for(self, file: Path, kind: str) -> str:
        if not os.path.isfile(file):
            return f"the pipe {file}"
        self.named_files[str(file)] = kind
        return str(file)

    def add(self, rank: str, source: str, values: Json) -> None:
        for file in map(Path, values.get("mcp_config", ())):
            self.add(rank, self._source_for(file, "mcp"), layers.read_mcp_config(file, self.cwd, self.env))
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
                layers.read_mcp_config(file, self.cwd, self.env) if is_mcp else layers.read_config(file)
            )
        return self.loaded.get(source, {})

    def notes(self) -> Json:
        """What a session remembers of its sources."""
        notes = {"files": self.named_files, "trusted_digest": self.trusted_digest}
        return {name: value for name, value in notes.items() if value}

    def protected_files(self) -> list[Path]:
        projects = [folder / paths.PROJECT_FILE for folder in files.repository_folders(self.workspace)]
        return [files.real(file) for file in (self.user_file, *projects, *map(Path, self.named_files))]
