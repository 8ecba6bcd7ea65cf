"""A user with a home and a project, who loads options and builds settings as a run does."""

from agentctl_core.settings import ToolSpec
from agentctl_core.util.json import dumps, loads
from agentctl_shell.config import load_options
from agentctl_shell.sessions.settings import build_settings


def spec(name, category, effect="read", description=""):
    return ToolSpec(name, description, {"type": "object"}, effect, category)


BUILT_INS = (
    spec("read", "files"),
    spec("write", "files", "write"),
    spec("edit", "files", "write"),
    spec("grep", "search"),
    spec("find", "search"),
    spec("bash", "shell", "write"),
    spec("create_artifact", "artifacts", "idempotent"),
)


class User:
    def __init__(self, root):
        self.root = root.resolve()
        self.work = self.root / "work"
        self.work.mkdir(parents=True)
        self.env = {"HOME": str(self.root), "AGENTCTL_HOME": str(self.root / "home")}
        self.notices = []

    def file(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def own_config(self, content):
        return self.file("home/config.toml", content)

    def project_config(self, content):
        return self.file("work/.agentctl.toml", content)

    def options(self, remembered=None, **given):
        journalled = None if remembered is None else loads(dumps(remembered))
        return load_options(given, env=self.env, cwd=self.work, notify=self.notices.append, remembered=journalled)

    def settings(self, previous=None, *, extra=(), prompt="Go.", python_hooks=(), reviewer="later", **given):
        options = self.options(previous and previous.options, **given)
        return build_settings(
            options,
            model=options.model or "found/model",
            catalog=(*BUILT_INS, *extra),
            hooks=python_hooks,
            reviewer=reviewer,
            prompt=prompt,
            previous=previous,
            notify=self.notices.append,
        )
