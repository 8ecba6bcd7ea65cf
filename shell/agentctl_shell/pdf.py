"""PDFs as text, and as attachments."""

import base64
import io
import logging
import re
from collections.abc import Callable

from agentctl_core.messages import Image
from agentctl_core.util.json import well_formed
from agentctl_shell.errors import UsageError
from agentctl_shell.redaction import Redactor
from agentctl_shell.redaction.patterns import MASK, MIN_LENGTH

SIGNATURE = b"%PDF-"
MAX_BYTES = 20_000_000  # Every provider that takes PDFs takes this much.
MAX_PAGES = 600
INSTALL = 'pip install ".[pdf]" in a clone of agentctl'


def pages_of(data: bytes, name: str, check: Callable[[], None] = lambda: None) -> list[str] | None:
    """The text of each page, or None without the extra. `check` is called before each page, and may raise to stop."""
    if len(data) > MAX_BYTES:
        raise UsageError(f"{name} is larger than {MAX_BYTES // 10**6} MB, the limit for a PDF. Split it first.")
    encrypted = UsageError(f"{name} is an encrypted PDF. Save a copy without the password first.")
    damaged = UsageError(f"{name} is a damaged or incomplete PDF. Get a whole copy first.")
    if b"%%EOF" not in data[-4096:]:
        raise damaged
    try:
        import pypdf
    except ImportError:
        if b"/Encrypt" in data:
            raise encrypted from None
        return None
    if not (logger := logging.getLogger("pypdf")).handlers:
        logger.addHandler(logging.NullHandler())  # Otherwise its remarks on small flaws go to stderr.
    try:
        reader = pypdf.PdfReader(io.BytesIO(data))
        count = 0 if reader.is_encrypted else len(reader.pages)
    except Exception:  # A malformed file can raise nearly anything.
        raise encrypted if b"/Encrypt" in data else damaged from None
    if not count:
        raise encrypted if reader.is_encrypted else damaged
    if count > MAX_PAGES:
        raise UsageError(f"{name} has {count:,} pages, and the limit for a PDF is {MAX_PAGES}. Split it first.")
    pages = []
    for page in reader.pages:
        check()
        try:
            pages.append(well_formed(page.extract_text()))
        except Exception:
            raise damaged from None
    return pages


def as_text(pages: list[str]) -> str:
    return "".join(f"[Page {number}]\n{text.strip()}\n" for number, text in enumerate(pages, 1))


def as_attachment(data: bytes, name: str, pages: list[str] | None) -> Image:
    text = as_text(pages) if pages and any(map(str.strip, pages)) else ""
    return Image("application/pdf", base64.b64encode(data).decode(), well_formed(name), text, len(pages or ()))


def redacted_text(attached: Image, redactor: Redactor) -> str | None:
    """What to send in place of a PDF that holds a key, since its bytes can't be masked. None if it is clean."""
    text, data = redactor.text(attached.text), base64.b64decode(attached.data)
    keys = [key for key in redactor.secrets if len(key) >= MIN_LENGTH]  # A shorter one could be found by chance.
    for key in keys:  # A page breaks a long word wherever its line is full.
        text = re.sub(r"\s*".join(map(re.escape, "".join(key.split()))), MASK, text)
    if text == attached.text and not any(key.encode(errors="replace") in data for key in keys):
        return None
    if not text:
        remedy = "Save a copy without it" + ("." if attached.pages else f", or to send its text: {INSTALL}")
        raise UsageError(f"{attached.name} holds a key, which would reach the provider. {remedy}")
    return text
