"""Text as SQLite's FTS5 should see it, when it is stored and when it is asked for. No I/O.

FTS5 parts words at spaces and punctuation. Two kinds of text need more: identifiers such as `getUserName`, and the
scripts that put no spaces between words. Both are spaced out here, and a query asks for their parts as a phrase.
"""

import re
import unicodedata
from itertools import pairwise

PASSAGE_CHARS = 800  # About as much as a small embedding model reads.
SNIPPET_CHARS = 200
MAX_TERMS = 64
MIN_PREFIX_CHARS = 4

# Thai and Lao, Burmese, Khmer, kana, Chinese characters and Hangul, whose words take their particles with no space.
_UNSPACED = "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\uac00-\ud7af\U00020000-\U0003ffff]"
_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])|(?<=[A-Za-z])(?=[0-9])|(?<=[0-9])(?=[A-Za-z])")
_COMPOUND = re.compile(r"[A-Za-z0-9]+")
_FILLER = """
    a about an and any are as at be been but by can could did do does for from had has have he her his how i if in is it
    its me my of on or our s she so t than that the their them then there these they this to was we were what when where
    which who why will with would you your
"""
_FILLER_WORDS = frozenset(_FILLER.split())


def passages(text: str) -> list[str]:
    """The text in pieces that end at a space where there is one."""
    piece = rf"\S.{{0,{PASSAGE_CHARS - 1}}}(?= |\Z)|\S{{{PASSAGE_CHARS}}}"
    return re.findall(piece, " ".join(text.replace("\0", " ").split()))


def indexed(text: str) -> str:
    """The parts in their order, and then each identifier whole, for those who type it in one case."""
    text = unicodedata.normalize("NFKC", text)
    whole = (word for word in _COMPOUND.findall(text) if not _is_plain(word) and _HUMP.search(word))
    return " ".join([_spaced(text), *whole])


def _is_plain(word: str) -> bool:
    return word.isalpha() and word[1:].islower()


def _spaced(text: str) -> str:
    text = _HUMP.sub(" ", text)
    return text if text.isascii() else re.sub(_UNSPACED, r" \g<0> ", text)


def terms(query: str) -> list[str]:
    """The query's words. An identifier stays whole, and an unspaced script gives each pair of its characters."""
    found: list[str] = []
    for word in re.findall(rf"{_UNSPACED}+|(?:(?!{_UNSPACED})\S)+", unicodedata.normalize("NFKC", query)):
        if re.match(_UNSPACED, word):
            found += map("".join, pairwise(word)) if len(word) > 1 else [word]
        elif re.search(r"[\d_]|\w[./@]\w", word):
            found.append(word)
        else:
            found += "".join(" " if unicodedata.category(each)[0] in "PSC" else each for each in word).split()
    telling = [term for term in found if term.lower() not in _FILLER_WORDS]
    return list(dict.fromkeys(telling or found))[:MAX_TERMS]


def expression(term: str) -> str:
    """All of the term is quoted, so nothing in it is an operator. A whole word scores twice, and a beginning once."""
    forms = [_quoted(_spaced(term))]
    if len(term) >= MIN_PREFIX_CHARS and term.isalnum() and not term.isdigit():
        forms.append(_quoted(term) + "*")
    return " OR ".join(forms)


def _quoted(text: str) -> str:
    return '"' + text.replace('"', " ").replace("\0", " ") + '"'


def snippet(text: str, query: str) -> str:
    """The part of a passage around the longest of the query's words that it has."""
    words = sorted([query.strip(), *terms(query)], key=len, reverse=True)
    stems = (word[:MIN_PREFIX_CHARS] for word in words)
    found = next(filter(None, (re.search(re.escape(each), text, re.I) for each in (*words, *stems))), None)
    start = max(0, min(found.start() - SNIPPET_CHARS // 5, len(text) - SNIPPET_CHARS)) if found else 0
    end = start + SNIPPET_CHARS
    return "…" * (start > 0) + text[start:end] + "…" * (end < len(text))
