"""`python -m fuzz NAME [SECONDS] [FOLDER...]` runs one harness under atheris. Files in the folders are more seeds.

A harness has `SEEDS`, a `check(data)` that raises on a fault, and either `WORDS` to splice in or its own `mutate`.
The shortest input for each fault is kept, and `python -m fuzz NAME FILE` checks one again. A fault that is mended
belongs in the ordinary tests. No harness runs the shell text that it makes.
"""

import multiprocessing
import sys
import tempfile
import traceback
from importlib import import_module
from pathlib import Path

import atheris

NAMES = ("bash", "stream", "journal", "template", "globs", "gitignore")
LIMITS = ("-timeout=10", "-rss_limit_mb=1024", "-verbosity=0", "-print_final_stats=1")


def fuzz(name, seconds, folders, work):
    with atheris.instrument_imports(include=["agentctl", "agentctl_core", "agentctl_shell"]):
        harness = import_module(f"fuzz.{name}")
    for number, seed in enumerate(harness.SEEDS):
        (work / "corpus" / str(number)).write_bytes(seed)
    words = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in getattr(harness, "WORDS", ()))
    (work / "words").write_text("".join(f'"{word}"\n' for word in words))

    def check(data):
        try:
            harness.check(data)
        except Exception as error:
            place = traceback.extract_tb(error.__traceback__)[-1]
            kept = work / "faults" / f"{type(error).__name__}-{Path(place.filename).stem}-{place.lineno}"
            if not kept.exists() or len(data) < kept.stat().st_size:
                kept.write_bytes(data)

    flags = [*LIMITS, f"-max_total_time={seconds}", f"-artifact_prefix={work}/faults/"]
    own = {"custom_mutator": harness.mutate} if hasattr(harness, "mutate") else {}
    flags += ["-max_len=65536"] if own else ["-max_len=200", f"-dict={work}/words"]
    atheris.Setup([name, *flags, str(work / "corpus"), *folders], check, **own)
    atheris.Fuzz()


def main(name="", seconds="180", *folders):
    if name not in NAMES:
        return f"Name one of: {', '.join(NAMES)}."
    if not seconds.isdecimal():
        return import_module(f"fuzz.{name}").check(Path(seconds).read_bytes())
    work = Path(tempfile.mkdtemp(prefix=f"fuzz-{name}-"))
    for folder in ("corpus", "faults"):
        (work / folder).mkdir()
    child = multiprocessing.get_context("fork").Process(target=fuzz, args=(name, seconds, folders, work))
    child.start()  # libFuzzer ends the process that it runs in.
    child.join()
    return "\n".join(f"Fault: {each}" for each in sorted((work / "faults").iterdir())) or child.exitcode


sys.exit(main(*sys.argv[1:]))
