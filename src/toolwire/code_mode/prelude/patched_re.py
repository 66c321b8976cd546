"""The sandbox's `$`, `\\w` and `\\s` differ from CPython's, and its `sub` misreads escapes and rejects functions."""

import re
from functools import lru_cache
from re import DOTALL, IGNORECASE, MULTILINE, I, M, S, error, escape

_ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\"}
_UNUSUAL_CHARACTER = re.compile(r"[^\t-\r -~]")


class compile:
    def __init__(self, pattern, flags=0):
        if isinstance(pattern, bytes) or (isinstance(pattern, str) and re.search(r"^\(\?[imsx]*a", pattern)):
            raise NotImplementedError("an ASCII-only or bytes pattern is not available in this sandbox")
        self.pattern = pattern = pattern if isinstance(pattern, str) else pattern.pattern_with_flags
        inline_flags = "".join(letter for letter, flag in [("i", I), ("m", M), ("s", S)] if flags & flag)
        self.pattern_with_flags = f"(?{inline_flags}){pattern}" if inline_flags else pattern
        tokens = re.findall(r"(?s)\\.|\[\^?\]?(?:\\.|[^\]])*\]|.", self.pattern_with_flags)
        self._tokens = [r"(?:$|(?=\n\Z))" if token == "$" else token for token in tokens]
        self._native = re.compile("".join(self._tokens))
        self.search = lambda string: self._get_native(string).search(string)
        self.match = lambda string: self._get_native(string).match(string)
        self.fullmatch = lambda string: self._get_native(string).fullmatch(string)
        self.findall = lambda string: self._get_scanner(string).findall(string)
        self.finditer = lambda string: iter(self._get_scanner(string).finditer(string))
        self.split = lambda string, maxsplit=0: self._get_scanner(string).split(string, maxsplit)

    def _get_native(self, string):
        """If the sandbox misclassifies a character of `string`, list the members of each class in the pattern."""
        if not _UNUSUAL_CHARACTER.search(string) or not any(map(_is_misclassified, set(string))):
            return self._native
        characters = sorted(set(string + "a "))  # No class can be empty.
        members = {
            name: "".join([f"\\U{ord(each):08x}" for each in characters if _is_member(each, name)])
            for name in (r"\w", r"\W", r"\s", r"\S")
        }
        word = "[" + members[r"\w"] + "]"
        boundary = f"(?:(?<={word})(?!{word})|(?<!{word})(?={word}))"
        classes = {name: f"[{text}]" for name, text in members.items()} | {r"\b": boundary, r"\B": f"(?!{boundary})"}

        def expand_token(token):
            return classes.get(token) or "".join(members.get(part, part) for part in re.findall(r"(?s)\\?.", token))

        return re.compile("".join(map(expand_token, self._tokens)))

    def _get_scanner(self, string):
        """Return the pattern for finding all matches. The sandbox skips an empty match that follows another match."""
        native = self._get_native(string)
        if native.match("") and any(found.group() for found in native.finditer(string)):
            raise NotImplementedError(
                "finding all matches of a pattern that can be empty is not available: use + for *"
            )
        return native

    def sub(self, repl, string, count=0):
        parts, end = [], 0
        for found in list(self.finditer(string))[: max(count, 0) if count else None]:
            parts += [
                string[end : found.start()],
                _expand_template(repl, found) if isinstance(repl, str) else repl(found),
            ]
            end = found.end()
        return "".join(parts) + string[end:]


def _is_member(character, class_name):
    is_member = character.isspace() if class_name in (r"\s", r"\S") else character.isalnum() or character == "_"
    return is_member == class_name.islower()


@lru_cache(1024)
def _is_misclassified(character):
    return any(bool(re.match(name, character)) != _is_member(character, name) for name in (r"\w", r"\s"))


def _expand_template(template, found):
    def expand_escape(sequence):
        group = sequence.group(1) or sequence.group(2)
        if group:
            return found.group(int(group) if group.isdigit() else group) or ""
        if sequence.group(3).isalnum() and sequence.group(3) not in _ESCAPES:
            raise NotImplementedError(f"the escape {sequence.group()} is not available in a replacement")
        return _ESCAPES.get(sequence.group(3), sequence.group())

    return _TEMPLATE_ESCAPE.sub(expand_escape, template) if "\\" in template else template


def _create_function(name):
    return lambda pattern, string, flags=0: getattr(_compile_cached(pattern, flags), name)(string)


def split(pattern, string, maxsplit=0, flags=0):
    return _compile_cached(pattern, flags).split(string, maxsplit)


def sub(pattern, repl, string, count=0, flags=0):
    return _compile_cached(pattern, flags).sub(repl, string, count)


_compile_cached = lru_cache(compile)
_TEMPLATE_ESCAPE = compile(r"\\(?:g<(\w+)>|([1-9]\d?)|(.))")
search, match, fullmatch, findall, finditer = map(
    _create_function, ["search", "match", "fullmatch", "findall", "finditer"]
)
