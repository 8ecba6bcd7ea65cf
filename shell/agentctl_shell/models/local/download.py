"""Download and verify one file of Hugging Face. Run as: python -m MODULE REPO NAME REVISION SHA256 FOLDER."""

import hashlib
import re
import sys

from huggingface_hub import get_hf_file_metadata, hf_hub_download, hf_hub_url
from huggingface_hub.errors import HfHubHTTPError
from huggingface_hub.utils.tqdm import tqdm

from agentctl_shell.errors import Unavailable, UsageError


class _Progress(tqdm):
    """Prints the counts for the parent in place of a bar."""

    def __init__(self, *, total: int | None = None, **_: object) -> None:
        super().__init__(total=total, disable=True)  # type: ignore[no-untyped-call]
        self._done = 0

    def update(self, n: float | None = 1) -> None:
        self._done += int(n or 0)
        print(self._done, int(self.total or 0))


def download(repo: str, name: str, revision: str, sha256: str, folder: str) -> None:
    # The tag of a large file is its hash.
    sha256 = sha256 or get_hf_file_metadata(hf_hub_url(repo, name, revision=revision), timeout=300).etag or ""
    with open(hf_hub_download(repo, name, revision=revision, local_dir=folder, tqdm_class=_Progress), "rb") as file:
        if re.fullmatch(r"[0-9a-f]{64}", sha256) and hashlib.file_digest(file, "sha256").hexdigest() != sha256:
            raise OSError(f"The download of {name} was damaged, and has been removed.")


def main(*arguments: str) -> int:
    try:
        download(*arguments)
    except Exception as error:  # The library's errors and those of its HTTP client share no base.
        if isinstance(error, HfHubHTTPError) and (status := error.response.status_code) in (400, 401, 403, 404):
            remedy = "Check both names on the repository's Files tab. A private or gated repository needs HF_TOKEN."
            print(f"Hugging Face does not offer it (HTTP {status}). {remedy}", file=sys.stderr)
            return UsageError.exit_code
        print(f"{error or type(error).__name__}\nCheck the network, and run again.", file=sys.stderr)
        return Unavailable.exit_code
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
