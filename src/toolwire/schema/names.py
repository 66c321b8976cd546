"""Wire names for the names that providers reject, and suggestions for misspelled names."""

import re
from collections.abc import Iterable
from functools import lru_cache
from operator import add
lazy from hashlib import sha256

LEGAL_PROPERTY_NAME = r"[a-zA-Z_][a-zA-Z0-9_]{0,63}"

_LEGAL_TOOL_NAME = re.compile(r"[a-zA-Z_][a-zA-Z0-9_-]{0,63}")
_MAX_NAME_LENGTH = 64
_MAX_COMPARED_LENGTH = 128
_MIN_SIMILARITY = 0.6


def to_wire_name(name: str) -> str:
    """Return a tool name that every provider accepts: `name` itself if it is legal, or else a hashed form of it."""
    if _LEGAL_TOOL_NAME.fullmatch(name):
        return name
    return _build_hashed_name(name, digits=10)


def build_property_wire_names(names: Iterable[str]) -> dict[str, str]:
    """Return a unique wire name for each of the property `names` that some provider rejects."""
    used_names = set(names)
    illegal = [name for name in used_names if not re.fullmatch(LEGAL_PROPERTY_NAME, name)]
    wire_names = {}
    for name in sorted(illegal):
        wire_name = _build_hashed_name(name, digits=4)
        while wire_name in used_names:
            wire_name = _build_hashed_name(wire_name, digits=8)
        used_names.add(wire_name)
        wire_names[name] = wire_name
    return wire_names


def _build_hashed_name(name: str, digits: int) -> str:
    stem = "_".join(re.findall(r"[a-zA-Z0-9]+", name))
    if not stem[:1].isalpha():
        stem = f"_{stem}"
    max_stem_length = _MAX_NAME_LENGTH - digits - 1
    if len(stem) > max_stem_length:  # Long names tend to share a prefix and differ at the end.
        stem = stem[: max_stem_length // 2] + stem[-(max_stem_length // 2) :]
    digest = sha256(name.encode(errors="surrogatepass")).hexdigest()
    return f"{stem}_{digest[:digits]}"


def find_closest_match(word: str, candidates: Iterable[str]) -> str | None:
    """Return the candidate most similar to `word`, if the similarity is at least 60% or one contains the other.

    Unlike difflib's ratio, the measure ignores word order, so `name_file` matches `file_name`.
    """
    letters, ngrams = _extract_ngrams(word[:_MAX_COMPARED_LENGTH])
    best = None
    best_similarity = 0.0
    for candidate in candidates:
        candidate_letters, candidate_ngrams = _extract_ngrams_cached(candidate[:_MAX_COMPARED_LENGTH])
        if candidate_letters == letters:
            return candidate
        similarity = 2 * len(ngrams.intersection(candidate_ngrams)) / (len(ngrams) + len(candidate_ngrams))
        if similarity <= best_similarity:
            continue
        if similarity >= _MIN_SIMILARITY or _is_substring_match(letters, candidate_letters):
            best = candidate
            best_similarity = similarity
    return best


def _extract_ngrams(name: str) -> tuple[str, set[str]]:
    """Return the normalized `name`, and the set of its unigrams and bigrams."""
    letters = name.strip("\"' ").casefold().replace("_", "").replace("-", "")
    pairs = map(add, f"^{letters}", f"{letters}$", strict=False)
    return letters, {*letters, *pairs}


@lru_cache(maxsize=16_384)
def _extract_ngrams_cached(name: str) -> tuple[str, tuple[str, ...]]:
    letters, ngrams = _extract_ngrams(name)
    return letters, tuple(ngrams)  # A tuple takes a tenth of the set's memory.


def _is_substring_match(left: str, right: str) -> bool:
    shorter, longer = sorted((left, right), key=len)
    return shorter in longer and (len(shorter) > 2 or len(longer) - len(shorter) == 1)
