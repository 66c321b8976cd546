"""Load the files of a spec, from its own directory tree or its own origin and from nowhere else."""

from collections.abc import Callable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from httpx2 import URL

from toolwire.errors import DefinitionError
from toolwire.integrations.openapi.document import Document
from toolwire.integrations.openapi.server_urls import parse_url
from toolwire.integrations.openapi.spec_loader import read_spec

type Spec = Mapping[str, Any] | str | PathLike[str]

MAX_SPEC_SIZE = 256 * 1024 * 1024
_MAX_FILE_COUNT = 10_000


class SpecFiles:
    """Loads the root file of `spec` as `document`, and each other file when a reference first reaches it.

    `fetch` takes a URL and whether it is the root's, and returns the body and the URL after redirects.
    """

    def __init__(self, spec: Spec, fetch: Callable[[URL, bool], tuple[bytes, URL]]) -> None:
        self.url = parse_url(str(spec)) if isinstance(spec, str | URL) else None
        self.can_fetch = True
        self._fetch = fetch
        self._directory: Path | None = None
        self._remaining_size = MAX_SPEC_SIZE
        self._file_count = 1
        self._errors_by_uri: dict[str, str] = {}

        data, uri = spec, ""
        if self.url is not None:
            content, self.url = fetch(self.url, True)
            data, uri = read_spec(content), str(self.url)
        elif isinstance(spec, str | PathLike):
            data = read_spec(spec)
            self._directory = Path(spec).parent.resolve()
            uri = (self._directory / Path(spec).name).as_uri()
        elif isinstance(spec, bytes):
            data = read_spec(spec)
        self.document = Document(data, uri, self._load_file)

    def _load_file(self, uri: str) -> Any:
        if uri not in self._errors_by_uri:
            try:
                return read_spec(self._read_file(uri))
            except (DefinitionError, OSError) as error:
                reason = error.strerror if isinstance(error, OSError) else error
                self._errors_by_uri[uri] = f"the file {uri.rpartition('/')[2]!r:.100} can't be loaded: {reason}"
        raise DefinitionError(self._errors_by_uri[uri])

    def _read_file(self, uri: str) -> bytes:
        self._file_count += 1
        content = b""
        if self._file_count <= _MAX_FILE_COUNT and self._remaining_size >= 0:
            content = self._read_allowed_file(uri)
            self._remaining_size -= len(content)
        if self._file_count > _MAX_FILE_COUNT or self._remaining_size < 0:
            raise DefinitionError(f"a spec is limited to {_MAX_FILE_COUNT:,} files and {MAX_SPEC_SIZE:,} bytes")
        return content

    def _read_allowed_file(self, uri: str) -> bytes:
        url = parse_url(uri)
        if self.url is not None and url is not None and url.origin == self.url.origin and self.can_fetch:
            return self._fetch(url, False)[0]
        if self._directory is not None and uri.startswith("file:"):
            path = Path.from_uri(uri).resolve()
            # Opening a pipe or a device could block.
            if path.is_relative_to(self._directory) and (path.is_file() or not path.exists()):
                with path.open("rb") as file:
                    return file.read(min(path.stat().st_size, self._remaining_size) + 1)
        if self.url is None and self._directory is None:
            raise DefinitionError("the references of a parsed spec are never fetched. Pass the spec's path or URL")
        raise DefinitionError("anything outside the spec's own directory tree or origin is never fetched")
