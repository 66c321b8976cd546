import re


class StringIO:
    """Enough for the `csv` module: read it by iterating, or write it."""

    def __init__(self, initial_value=""):
        self._chunks = [initial_value]
        self._lines = iter(re.findall(r"[^\n]*\n|[^\n]+", initial_value))

    def __iter__(self):
        return self._lines

    def write(self, text):
        if self._chunks[0]:
            raise NotImplementedError("a StringIO that has an initial value is read-only in this sandbox")
        self._chunks.append(text)
        return len(text)

    def getvalue(self):
        return "".join(self._chunks)
