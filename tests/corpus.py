"""Real tools and recorded traffic, which are not part of this repository."""

import json
import os
from functools import cache
from pathlib import Path

import pytest

CORPUS_DIRECTORY = Path(os.environ.get("TOOLWIRE_CORPUS", Path(__file__).parents[2] / "shared" / "corpus"))

needs_corpus = pytest.mark.skipif(
    not CORPUS_DIRECTORY.is_dir(), reason="no corpus: set TOOLWIRE_CORPUS to its directory"
)


@cache
def load_records(name):
    """Return the records of `name`.jsonl, or an empty list if the corpus is absent."""
    if not CORPUS_DIRECTORY.is_dir():
        return []
    with (CORPUS_DIRECTORY / f"{name}.jsonl").open(encoding="utf-8") as file:
        return [json.loads(line) for line in file]
