"""Install conda-forge's llama.cpp. Run as: python -m MODULE PREFIX DOWNLOADS."""

import asyncio
import os
import sys
from pathlib import Path

import rattler
from rattler.exceptions import GatewayError
from rattler.install import InstallerReporter

from agentctl_shell.errors import Unavailable

# A Mac has no CUDA build to avoid, and on Apple silicon the solver is free to choose one that uses Metal.
SPEC = "llama.cpp" if sys.platform == "darwin" else "llama.cpp * cpu*"


class _Reporter(InstallerReporter):
    """Adds up the downloads. Each callback returns the number by which later ones name the package."""

    def __init__(self, total: int) -> None:
        self._total = total
        self._done: dict[int, int] = {}

    def on_populate_cache_start(self, operation: int, package_name: str) -> int:
        return operation

    def on_download_start(self, cache_entry: int) -> int:
        return cache_entry

    def on_download_progress(self, download_idx: int, progress: int, total: int | None) -> None:
        self._done[download_idx] = progress
        os.write(1, b"%d %d\n" % (sum(self._done.values()), self._total))  # one write, as threads call this


async def install(prefix: Path, downloads: Path) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        [SPEC],
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    # The protocol ignores the events that a subclass leaves out, which mypy takes for abstract methods.
    reporter = _Reporter(sum(record.size or 0 for record in records))  # type: ignore[abstract]
    await rattler.install(records, prefix, cache_dir=downloads / "unpacked", show_progress=False, reporter=reporter)


def main(prefix: str, downloads: str) -> int:
    try:
        asyncio.run(install(Path(prefix), Path(downloads)))
    except Exception as error:  # rattler's errors share no base
        print(f"{type(error).__name__}: {error}", file=sys.stderr, flush=True)
        return Unavailable.exit_code if isinstance(error, GatewayError) else 1
    return 0


if __name__ == "__main__":
    os._exit(main(*sys.argv[1:]))  # rattler's threads may still call into Python while it shuts down
