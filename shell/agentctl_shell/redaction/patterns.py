"""What a secret looks like. No I/O.

Every repeat in these patterns is bounded or can't be entered twice, so a search takes linear time.
"""

import re
from collections.abc import Iterator

MASK = "[redacted]"
MIN_LENGTH = 8  # Shorter values would mask parts of ordinary text.
LONGEST_WORD = 12  # Up to this length, a value made of letters is a word such as "lm-studio" or "development".
REACH = 16_384  # No pattern looks further than this from the secret that it finds.

Span = tuple[int, int]

_SURE_NAMES = ("token", "secret", "password", "passwd", "passphrase", "apikey", "credential", "credentials")
_LOOSE_NAMES = {"key", "pass", "pwd", "pat", "auth", "salt", "cookie"}
_ABOUT_A_SECRET = {"file", "path", "dir", "url", "uri", "endpoint", "host", "id", "arn", "name", "user", "username"}
_ABOUT_A_SECRET |= {"sock", "type", "mode", "method", "header", "env", "command", "helper", "region", "domain"}
_NOT_SECRET = {"public", "publishable", "call", "idempotency", "cache", "sort", "partition", "foreign"}
_STAND_INS = {"no", "not", "none", "dummy", "fake", "test", "example", "placeholder", "your", "my", "change", "here"}
_STAND_INS |= {"changeme", "mypassword", "password", "passwd", "pass", "pwd", "pw", "secret", "token", "key"}

_WORD = r"(?:(?:[A-Z]?[a-z]{2,20}+)++|[A-Z]{1,20}+|[a-z])\d{0,2}+"
_WORDS = rf"[-_./~]*+(?:{_WORD}(?:[-_./: ]++|\Z))++"
_URL_PASSWORD = r"://[^\s:/?#\"'<>]{0,256}+:([^\s/?#\"'<>]{1,2048})@"
_ASSIGNED = r"=(?<=[A-Z0-9]=)\\?[\"']?([^\s\"'`\\,;&<>(){}\[\]\0]{8,8192}+)([(\[{]?)"  # A bracket shows an expression.
_NAME_BEFORE = r"(?<![a-z])[A-Z][A-Z0-9_]*+\Z"
# The lines of the credential files of AWS, npm and netrc, each with a piece of text that tells whether to search.
_KNOWN_LINES = {
    "aws_se": r"aws_(?:secret_access_key|session_token|security_token) {0,20}= {0,20}([\w+/=]{16,8192})",
    "_auth": r"_auth(?:Token)?=\"?([\w+/=.-]{16,8192})",
    "machine ": r"machine \S{1,256}\s{1,20}login \S{1,256}\s{1,20}password (\S{8,2048})",
}
# These forms are looked for in lower case, each after a fixed word, and count only if the value looks generated.
_ENTRY = r"""\\?["']? {0,20}[:=] {0,20}\\?["']?([^\s"'`\\,;&<>(){}\[\]\0]{8,8192}+)(?![(\[{])"""
_TOKEN = r"[\w.+/=~-]{20,8192}+"
_LIKELY_FORMS = (
    rf"pass(?:word|wd|phrase){_ENTRY}",
    rf"secret(?:[-_]?key(?:_base)?)?{_ENTRY}",
    rf"api[-_]?(?:key|token){_ENTRY}",
    rf"access[-_]?(?:key|token){_ENTRY}",
    rf"auth[-_]?token{_ENTRY}",  # A bare "token" is as often a page's cursor, which the model needs.
    rf"refresh[-_]?token{_ENTRY}",
    rf"authorization[\"']?: [\"']?(?:bearer|basic|token) ({_TOKEN})",
    r"://([\w-]{20,256}+)(?::x-oauth-basic)?@",
    *(rf"({issuer}[\w-]{{20,512}}+)" for issuer in ("gh[pousr]_", "github_pat_", "glpat-", "xox[abp]-", "sk_live_")),
)
_IDENTIFIER = r"(?:(?:[A-Z]?[a-z]{2,}+|[A-Z]{2,}+|[A-Za-z](?![A-Za-z]))\d{0,3}+|[\W_])++"
_KEY_EDGE = r"-----(BEGIN|END) [A-Z0-9 ]{0,30}PRIVATE KEY(?: BLOCK)?-----"
_KEY_LINE = r"(?:\\n)?([A-Za-z0-9+/]{32,}={0,2})"
# A key's last line may be short. It is known by the edge that follows it, or else by its padding.
_PADDED_LINE = r"\r?\n(?:[^\n]{0,200}[\t:])?([A-Za-z0-9+/]{2,31}+={1,2})(?!\S)"
_LINE_BEFORE_END = r"(?:\\n|(?<![\w+/\\]))([A-Za-z0-9+/]{2,31}+={0,2})(?:\r?\n[^\n]{0,200}|(?:\\r)?\\n)\Z"


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower())


def is_secret_name(name: str) -> bool:
    words = _words(name)
    if not words or name == "PWD" or words[-1] in _ABOUT_A_SECRET or not _NOT_SECRET.isdisjoint(words):
        return False
    return any(word.endswith(_SURE_NAMES) or word in _LOOSE_NAMES for word in words)


def is_placeholder(value: str) -> bool:
    """Whether this is what people put where no real key is needed."""
    if len(value) < MIN_LENGTH or "xxxxx" in value.lower() or len(set(value)) == 1 or MASK in value:
        return True
    if not re.fullmatch(_WORDS, value) or any(map(str.isdigit, value)):
        return False
    return len(value) <= LONGEST_WORD or _STAND_INS.issuperset(_words(value)[:1]) or value.startswith("sk-no")


def is_secret(name: str, value: str) -> bool:
    """Whether a variable, or an entry in a file of credentials, holds a secret."""
    if not is_secret_name(name) or is_placeholder(value) or re.match(r"\$[{(]|\$[A-Z_]+$|\{\{|<.*>$|\w+://", value):
        return False
    if value.isdecimal():
        return len(value) > LONGEST_WORD or _words(name)[-1].endswith(_SURE_NAMES)
    # Under a name such as SORT_KEY or AUTH_BACKEND, words are a setting. Under DB_PASSWORD they are a passphrase.
    is_sure = _words(name)[-1].endswith(_SURE_NAMES) and not value.startswith(("/", "~/", "./"))
    return is_sure or not re.fullmatch(_WORDS, value)


def spans(text: str) -> Iterator[Span]:
    """The secrets that can be told by their form, in any text."""
    yield from url_passwords(text)
    yield from private_keys(text)
    for found in re.finditer(_ASSIGNED, text):
        name = re.search(_NAME_BEFORE, text[max(found.start() - 64, 0) : found.start()])
        if name and not found[2] and _is_literal(found[1]) and is_secret(name[0], found[1]):
            yield found.span(1)
    for sign, pattern in _KNOWN_LINES.items():
        if sign in text:
            yield from (found.span(1) for found in re.finditer(pattern, text) if _is_literal(found[1]))
    lower = text.encode("ascii", "replace").decode().lower()  # This keeps each character's position.
    for form in _LIKELY_FORMS:
        places = (found.span(1) for found in re.finditer(form, lower))
        yield from ((start, end) for start, end in places if _looks_generated(text[start:end]))


def _looks_generated(value: str) -> bool:
    """Names in source code, such as `Uint8Array` or `args.s3_password`, are made of words and have few numbers."""
    numbers = len(re.findall(r"\d+", value))
    if not numbers or not value.isascii() or not _is_literal(value) or "://" in value:
        return False
    return numbers > 2 or not (value.isdecimal() or re.fullmatch(_IDENTIFIER, value))


def _is_literal(value: str) -> bool:
    """Source code assigns names and expressions, which stay whole."""
    is_name = "-" not in value and re.fullmatch(_WORDS, value)
    return not (is_name or value.startswith(("$", "%")) or is_placeholder(value))


def url_passwords(text: str) -> Iterator[Span]:
    for found in re.finditer(_URL_PASSWORD, text) if "@" in text else ():
        password = found[1]
        is_template = re.search(r"^\$\w+$|^[*.x…]+$|^[^{]*+\{.*\}|^%s$|^%\(|^\[.*\]$|\$\(", password)
        is_example = (
            _STAND_INS.issuperset(re.split("[-_]", password.lower())) or found[0] == f"://{password}:{password}@"
        )
        if not is_template and not is_example:
            yield found.span(1)


def private_keys(text: str) -> Iterator[Span]:
    """Each line of a key by itself, so that lines keep their numbers. Either edge of the key may be out of sight."""
    if "PRIVATE KEY" not in text:
        return
    edges = list(re.finditer(_KEY_EDGE, text))
    for before, after in zip([None, *edges], [*edges, None], strict=True):
        start, end = before.end() if before else 0, after.start() if after else len(text)
        is_closed = after is not None and after[1] == "END"
        if before and before[1] == "BEGIN":
            end = min(end, start + REACH)
        elif is_closed:
            start = max(start, end - REACH)
        else:
            continue
        lines = [found.span(1) for found in re.compile(_KEY_LINE).finditer(text, start, end)]
        yield from lines
        find_last = re.compile(_LINE_BEFORE_END).search if is_closed else re.compile(_PADDED_LINE).match
        if lines and (last := find_last(text, lines[-1][1], end)):
            yield last.span(1)
