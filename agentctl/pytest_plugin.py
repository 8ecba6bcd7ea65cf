"""Collects each *.agent.jsonl as a test that replays it. The rest of agentctl is imported only to run one."""

from collections.abc import Iterator
from pathlib import Path

import pytest

SUFFIX = ".agent.jsonl"


def pytest_addoption(parser: pytest.Parser) -> None:
    about = "A config file whose rules and limits apply to each recording."
    parser.addoption("--agentctl-config", metavar="FILE", help=about)
    parser.addini("agentctl_config", about)
    parser.addini("agentctl_reset_rules", "Leave out the rules that a recording was made with.", "bool", False)
    parser.addoption("--agentctl-live", metavar="MODEL", help="Ask this model again, with no tool run.")
    parser.addoption("--agentctl-repeat", metavar="N", type=int, default=1, help="The live trials of each recording.")
    parser.addoption("--agentctl-pass-rate", metavar="R", type=float, default=1, help="The share that must pass.")


def _config_file(config: pytest.Config) -> Path | None:
    if given := config.getoption("agentctl_config"):
        return Path(config.invocation_params.dir, given)
    named = config.getini("agentctl_config")
    return Path(config.inipath.parent if config.inipath else config.rootpath, named) if named else None


def pytest_collect_file(file_path: Path, parent: pytest.Collector) -> pytest.Collector | None:
    return Recording.from_parent(parent, path=file_path) if file_path.name.endswith(SUFFIX) else None


class Recording(pytest.File):
    def collect(self) -> Iterator[pytest.Item]:
        yield Replay.from_parent(self, name="replay")


class Replay(pytest.Item):
    def runtest(self) -> None:
        from agentctl import AgentctlError, replay
        from agentctl.evals.expectation import NothingToCompare
        from agentctl.views.text.escape import printable

        option = self.config.getoption
        policy = {"config": _config_file(self.config), "reset_rules": self.config.getini("agentctl_reset_rules")}
        try:
            if model := option("agentctl_live"):
                trials = {"repeat": option("agentctl_repeat"), "pass_rate": option("agentctl_pass_rate")}
                report = replay(self.path, live=True, model=model, **trials, **policy)
                self.add_report_section("call", "agentctl", printable(str(report)))
            else:
                replay(self.path, **policy)
        except NothingToCompare as error:
            pytest.skip(printable(str(error)))
        except AgentctlError as error:
            raise pytest.fail.Exception(printable(str(error)), pytrace=False) from None

    def reportinfo(self) -> tuple[Path, int, str]:
        return self.path, 0, f"replay of {self.path.name}"
