"""The settings of a trial: the recorded ones, with the model and the prompt that are to be tried."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from attrs import evolve

from agentctl_core import policy
from agentctl_core.settings import Settings
from agentctl_shell.config import load_options, sources
from agentctl_shell.errors import UsageError
from agentctl_shell.ports import Environment
from agentctl_shell.prompt.system import Prompts
from agentctl_shell.sessions.settings import amendment

_TUNING = ("effort", "temperature", "max_output_tokens")
_TRIED = ("system", "note", *_TUNING)
LIVE_OPTIONS = ("model", "base_url", *_TRIED)


class Candidate:
    """The model is the one that `run` would choose. The rest changes only by flags and by a config file that is named.

    No recorded model is asked: a fixture lacks its base URL, so what stayed on a private server would go to a vendor.
    """

    def __init__(self, given: Mapping[str, Any], environment: Environment) -> None:
        env, cwd = environment.env, environment.cwd
        self._options = load_options(given, env=env, cwd=cwd, notify=environment.notify)
        if not self._options.model:
            raise UsageError("A live replay needs a model to try. Name one with -m PROVIDER/MODEL.")
        self._model = self._options.model
        self._amend = amendment(given, env=env, cwd=cwd) or (lambda settings: settings)
        self._notify = environment.notify
        named = {
            *given,
            *(sources.read_config(sources.absolute(given["config"], cwd, env)) if "config" in given else ()),
        }
        values = {name: getattr(self._options, name) for name in _TRIED if named & {name, "agent"}}
        self._tried = {name: value for name, value in values.items() if value is not None}

    def settings(self, recorded: Settings) -> Settings:
        noted = partial(_with_notes, notes=self._tried.get("note", ()))
        settings = evolve(
            recorded,
            model=self._model,
            context_window=recorded.context_window if self._model == recorded.model else None,
            fallback_model=None,
            system=self._system(recorded) if "system" in self._tried else noted(recorded.system),
            agents=tuple(evolve(each, model=None, system=noted(each.system)) for each in recorded.agents),
            policy=policy.CURRENT,
            **{name: self._tried[name] for name in _TUNING if name in self._tried},
        )
        return self._amend(_harmless(settings))

    def _system(self, recorded: Settings) -> str:
        """What `run --system` would send from here."""
        options = evolve(self._options, plan=recorded.plan, output_schema=recorded.output_schema)
        return Prompts(options, None, "later", self._notify).main(recorded.tools)


def _with_notes(system: str, notes: tuple[str, ...]) -> str:
    new = (note.strip() for note in notes if f"\n\n{note.strip()}\n\n" not in f"\n\n{system}\n\n")
    return "\n\n".join(filter(None, (system, *new)))


def _harmless(settings: Settings) -> Settings:
    """Without all that would reach the world or wait for it. The recorded results show what the hooks did."""
    return evolve(
        settings,
        tools=tuple(evolve(each, breaker=None, rate_limit=None, cache_seconds=None) for each in settings.tools),
        hooks=(),
        cache=False,
        deadline=None,
        snapshot=False,
        saves_artifacts=False,
        validates_answer=False,
    )
