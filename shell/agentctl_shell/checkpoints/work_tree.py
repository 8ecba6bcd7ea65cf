"""Whether snapshots are on by default. Every run asks, so this loads little and starts no process."""

import os
import shutil
from collections.abc import Mapping
from pathlib import Path


def is_work_tree(folder: Path, env: Mapping[str, str]) -> bool:
    has_repository = any(os.path.lexists(each / ".git") for each in (folder, *folder.parents))
    return has_repository and shutil.which("git", path=env.get("PATH")) is not None
