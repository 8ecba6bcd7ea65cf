"""From a query to the best documents of an index. By words and by meaning, each scores from 0 to 1, and they add up."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import TYPE_CHECKING

from attrs import frozen

from agentctl_core.events import timestamp
from agentctl_core.util.json import Json
from agentctl_shell.memory import words
from agentctl_shell.memory.archive import Progress
from agentctl_shell.memory.index import Index, Passage

if TYPE_CHECKING:
    from agentctl_shell.memory.embedders import Embedder

EMBED_BATCH = 64
MIN_SIMILARITY = 0.25  # Any two texts are a little alike. Below this, meaning alone finds nothing.

Scores = Mapping[str, tuple[float, int]]  # By document: its score, and the id of its best passage.


@frozen
class Hit:
    passage: Passage
    score: float

    def as_json(self, query: str) -> Json:
        found, score = self.passage, round(self.score, 4)
        snippet = words.snippet(found.text, query)
        return {
            "session": found.document,
            "seq": found.seq,
            "ts": timestamp(found.at),
            "snippet": snippet,
            "score": score,
        }


async def by_words(index: Index, query: str, among: Collection[str], *, with_work: bool) -> Scores:
    """BM25, as a share of what a passage would score that was the best for each word.

    So a passage that has one word of five scores low, even if no other has more, and meaning can outrank it.
    """
    sums: defaultdict[tuple[int, str], float] = defaultdict(float)
    tops = []
    for term in words.terms(query):
        matches = [each for each in await index.matching(words.expression(term), with_work) if each[1] in among]
        tops.append(max((score for _, _, score in matches), default=0.0))
        for id, document, score in matches:
            sums[id, document] += score
    if not sums:  # It may be the middle of a word, or only punctuation.
        return _best(each for each in await index.containing(" ".join(query.split()), with_work) if each[1] in among)
    ideal = sum(top or max(tops) for top in tops)
    return _best((id, document, score / ideal) for (id, document), score in sums.items())


async def by_meaning(
    index: Index, query: str, among: Collection[str], embedder: "Embedder", progress: Progress, most_new: int | None
) -> Scores:
    """Cosine similarity. Passages that have no vector get one first, or the last `most_new` of them do."""
    import numpy as np

    if not (rows := [row for row in await index.vectors(embedder.name) if row[1] in among]):
        return {}
    [asked] = await embedder.embed([query])
    # A vector of another size is from a model that had this name before.
    vectors = {digest: vector for _, _, digest, vector in rows if vector and len(vector) == asked.nbytes}
    lacking = {digest: id for id, _, digest, _ in rows if digest not in vectors}
    due = sorted(lacking, key=lacking.__getitem__, reverse=True)[:most_new]
    for start in range(0, len(due), EMBED_BATCH):
        passages = await index.passages([lacking[digest] for digest in due[start : start + EMBED_BATCH]])
        digests = [digest for digest in due[start : start + EMBED_BATCH] if lacking[digest] in passages]
        made = await embedder.embed([passages[lacking[digest]].text for digest in digests]) if digests else ()
        new = {digest: vector.tobytes() for digest, vector in zip(digests, made, strict=True)}
        await index.put_vectors(embedder.name, new)
        vectors |= new
        progress("Embedding passages", min(start + EMBED_BATCH, len(due)), len(due))
    matrix = np.frombuffer(b"".join(vectors.values()), np.float32).reshape(-1, len(asked))
    similarity = dict(zip(vectors, (matrix @ asked).tolist(), strict=True))
    return _best((id, document, similarity[digest]) for id, document, digest, _ in rows if digest in similarity)


def _best(matches: Iterable[tuple[int, str, float]]) -> Scores:
    best: dict[str, tuple[float, int]] = {}
    for id, document, score in matches:
        if document not in best or (score, id) > best[document]:
            best[document] = score, id
    return best


async def merged(index: Index, worded: Scores, meant: Scores, updated: Mapping[str, int], limit: int) -> list[Hit]:
    """The best first, and the newest among equals. Each is shown by the passage that did most for it."""
    scores = {document: score for document, (score, _) in meant.items() if score >= MIN_SIMILARITY}
    for document, (score, _) in worded.items():
        scores[document] = score + max(meant.get(document, (0, 0))[0], 0)
    chosen = sorted(scores, key=lambda each: (round(scores[each], 6), updated[each], each), reverse=True)[:limit]
    ids = [max(worded.get(each, (-1, 0)), meant.get(each, (-1, 0)))[1] for each in chosen]
    passages = await index.passages(ids)
    return [Hit(passage, scores[passage.document]) for passage in passages.values()]
