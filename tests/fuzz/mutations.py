"""Changes to lines that hold JSON. Flipped bytes alone would seldom get past the JSON parser."""

import json
import random

import atheris

ODD = [None, True, 0, -1, 1, 1.5, 2**63, 10**400, 1e308, "", "x", "\ud83c", "@@0", "<think>", [], [None], {}, {"": []}]


def mutate(data, max_size, seed):
    rng, lines = random.Random(seed), data.split(b"\n")
    at, way = rng.randrange(len(lines)), rng.randrange(10)
    if way == 0:
        return atheris.Mutate(data, max_size)
    if way == 1:
        del lines[at]
    elif way == 2:
        lines.insert(at, rng.choice(lines))
    elif holders := [at for at, line in enumerate(lines) if b"{" in line]:
        at = rng.choice(holders)
        lines[at] = _changed(lines[at], lines[rng.choice(holders)], rng)
    return b"\n".join(lines)[:max_size]


def _changed(line, other, rng):
    """The line with one value dropped, made odd, or joined by one from the other line."""
    try:
        value, donor = (json.loads(each[each.index(b"{") :]) for each in (line, other))
        (holder, key), (source, name) = rng.choice(list(_places(value))), rng.choice(list(_places(donor)))
    except (ValueError, IndexError, RecursionError):
        return line
    match rng.randrange(5):
        case 0:
            del holder[key]
        case 1:
            holder[name if isinstance(holder, dict) else key] = source[name]
        case _:
            holder[key] = rng.choice(ODD)
    return line[: line.index(b"{")] + json.dumps(value).encode()


def _places(value):
    for key in value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ():
        yield value, key
        yield from _places(value[key])
