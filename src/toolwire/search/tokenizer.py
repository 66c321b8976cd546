"""Tokenization of tool names, descriptions and queries."""

import re
import unicodedata
from functools import lru_cache
from operator import add

# English articles, pronouns, prepositions, conjunctions, auxiliary verbs, and contraction suffixes.
_FUNCTION_WORDS = """
    a about above after again all also am an and any are as at be because been before being below between both but by
    can could d did do does doing during each for from had has have having he her here hers him his how i if in into is
    it its just ll m may me might more most must my no nor not of on once only or other our ours own please re s same
    shall she should so some such t than that the their theirs them then there these they this those through to too
    until us ve very was we were what when where which while who whom whose why will with would you your yours
"""
STOP_WORDS = frozenset(_FUNCTION_WORDS.split())

_VERB_SYNONYMS = {
    "get": ["fetch", "retrieve", "read", "return", "lookup", "look"],
    "search": ["find", "query"],
    "create": ["make"],
    "update": ["edit", "modify", "change"],
    "delete": ["remove", "erase"],
    "run": ["execute"],
}
CANONICAL_VERBS = {synonym: verb for verb, synonyms in _VERB_SYNONYMS.items() for synonym in [verb, *synonyms]}
"""Maps each verb that is common in tool names to the canonical verb of its synonym group."""

# Thai, Lao, Burmese, Khmer, kana, Han and Hangul: scripts in which spaces do not delimit words.
_UNSPACED = "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3041-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3\U00020000-\U000323af"
_UNSPACED_RUN = f"[{_UNSPACED}]+"  # Slow to compile, so left to the first text that is not ASCII.
_WORD = re.compile(r"[^\W_]+")
_NON_ASCII = re.compile(r"[^\x00-\x7f]+")
# Splits `sendEmail`, `HTTPStatus` and `user2`. Two lowercase letters must follow an acronym, so `IDs` is one word.
_WORD_START = re.compile(r"[A-Z0-9](?:(?<=[a-z0-9][A-Z])|(?<=[A-Z]{2})(?=[a-z]{2})|(?<=[A-Za-z]{2}[0-9]))")
_SEPARATORS_TO_SPACES = bytes(byte if byte > 127 or chr(byte).isalnum() else ord(" ") for byte in range(256))
# The shortest stem that leaves only a doubled consonant, a derivational suffix and an inflection, each optional.
_STEM = re.compile(
    r"(.{2,29}?(.))(?:\2(?=ing|ed))?(?:(?<=.{5})(?:(?:at)?(?:ion|or)|at|e?ment|er))?"
    r"(?:(?<!str)ings?|ie[sd]?|e[sd]?|y|(?<![su])s)?"
)
_MAX_CACHED_WORDS = 32_768


def split_words(text: str) -> list[str]:
    """Return the words of `text`, case-folded and without accents. Identifiers are split in any naming style."""
    if text.isascii():
        return _WORD_START.sub(r" \g<0>", text).lower().encode().translate(_SEPARATORS_TO_SPACES).decode().split()
    text = _NON_ASCII.sub(_normalize_characters, text)
    return _WORD.findall(_WORD_START.sub(r" \g<0>", text).casefold())


def split_tokens(text: str) -> list[bytes]:
    """Split `text` at each ASCII character that is not alphanumeric. Several times faster than `split_words`."""
    return text.encode("utf-8", "replace").translate(_SEPARATORS_TO_SPACES).split()


def split_token(token: bytes) -> list[str]:
    """Return the words of a `token` from `split_tokens`. `GitHub` yields `git`, `hub` and `github`."""
    letters = token.rstrip(b"0123456789")
    if len(token) > len(letters) > 1 and letters.isalpha() and letters.islower():  # A word and a number.
        return [letters.decode(), token[len(letters) :].decode()]
    words = split_words(token.decode())
    return [*words, "".join(words)] if len(words) > 1 and token.isalpha() else words


def extract_concepts(text: str) -> frozenset[str]:
    """Return the stems of the words of `text` except stop words, with one stem for each group of verb synonyms."""
    stems = [stem_word(word) for word in split_words(text) if word not in STOP_WORDS]
    return frozenset([VERB_STEMS.get(stem, stem) for stem in stems])


@lru_cache(maxsize=_MAX_CACHED_WORDS)
def stem_word(word: str) -> str:
    """Strip English suffixes, so that `create`, `creates`, `created` and `creation` have one stem."""
    match = _STEM.fullmatch(word)
    return match[1] if match else word


VERB_STEMS = {stem_word(synonym): stem_word(verb) for synonym, verb in CANONICAL_VERBS.items()}
ACTION_STEMS = frozenset({*VERB_STEMS, "add", "list", "set", "show", "tell", "giv", "need", "want", "help"})
"""The stems of the verbs that say nothing about the subject of a tool or a query."""


def make_bigrams(words: list[str]) -> list[str]:
    """Concatenate adjacent `words`, so that `log in` matches `login`, and `turn on` differs from `turn off`."""
    return list(map(add, words, words[1:], strict=False))


def _normalize_characters(match: re.Match[str]) -> str:
    """Remove accents, and insert word boundaries into unspaced scripts."""
    decomposed = unicodedata.normalize("NFKD", match[0])
    letters = [character for character in decomposed if not unicodedata.category(character).startswith("M")]
    text = unicodedata.normalize("NFC", "".join(letters))
    return re.sub(_UNSPACED_RUN, _split_unspaced_text, text)


def _split_unspaced_text(match: re.Match[str]) -> str:
    """Approximate word segmentation with character bigrams, plus a unigram for each Han character."""
    run = match[0]
    bigrams = make_bigrams(list(run)) or [run]
    ideographs = [character for character in run if unicodedata.name(character, "").startswith("CJK")]
    return f" {' '.join(bigrams + ideographs)} "
