"""Remove the files that exceed a provider's limits from the results of one message.

One unacceptable file fails the request and, because it stays in the history, every later one. Such a file is
omitted, and the result's text tells the model why.
"""

import copy
from collections import Counter

from toolwire._utils.text import escape_unprintable
from toolwire.calls import ToolCall, ToolResult
from toolwire.media import COMMON_IMAGE_TYPES, PDF, File, detect_media_type, format_file_label
from toolwire.providers.media import MediaFormat, MediaLimits
from toolwire.providers.media.image_size import get_image_size

_MAX_LISTED_NAMES = 5


class MediaFilter:
    """Selects the files of one message, and tracks their totals across its results."""

    def __init__(self, media_format: MediaFormat) -> None:
        self._format = media_format
        self._counts: Counter[str] = Counter()
        self._total_size = 0
        self._longest_side = 0

    def apply(self, result: ToolResult) -> ToolResult:
        """Return `result` with only the acceptable files. The others are inlined as text or listed as omitted."""
        limits = self._format.get_limits(result.call)
        if limits is None:
            return result
        sent = []
        inlined = []
        omitted: dict[str, list[str]] = {}
        remaining_size = max(result.max_size - len(result.text), 0)
        for number, file in enumerate(result.media, start=1):
            label = escape_unprintable(file.name or format_file_label(file, number))
            reason = self._get_rejection_reason(file, result.call, limits)
            # The model reads a text file as text, so it counts toward `max_size`.
            text_size = len(_decode_text(file))
            if reason is None and text_size <= remaining_size:
                remaining_size -= text_size
                self._counts[_get_kind(file)] += 1
                self._total_size += len(file.data)
                self._longest_side = max(self._longest_side, _get_longest_side(file))
                sent.append(file)
            elif file.is_text:
                inlined.append((label, file))
            elif reason:
                omitted.setdefault(reason, []).append(label)
        if len(sent) == len(result.media):
            return result

        filtered = copy.copy(result)
        filtered.media = tuple(sent)
        filtered.is_json = False
        notes = "".join(f"\n[{_format_subject(labels)} left out: {reason}.]" for reason, labels in omitted.items())
        filtered.text += notes + _inline_files(inlined, remaining_size - len(notes))
        return filtered

    def _get_rejection_reason(self, file: File, call: ToolCall, limits: MediaLimits) -> str | None:
        """Return the reason why the provider would reject `file` in this message, or None."""
        if limits.refusal:
            return limits.refusal
        if not file.data:
            return "there is no data in it"
        if not (self._format.to_result_part(file, call) or self._format.to_user_part(file, call)):
            return f"this API does not take {escape_unprintable(file.media_type)}"
        if not _matches_media_type(file):
            return f"the data is not {file.media_type}"
        return self._check_limits(file, limits)

    def _check_limits(self, file: File, limits: MediaLimits) -> str | None:
        """Describe the limit that `file` exceeds, alone or together with the files already selected, if any."""
        kind = _get_kind(file)
        if kind in limits.max_size and len(file.data) > limits.max_size[kind]:
            return f"this API takes {kind} files of up to {_format_megabytes(limits.max_size[kind])}"
        if limits.max_pixels and _get_longest_side(file) > limits.max_pixels:
            return f"this API takes images of up to {limits.max_pixels} pixels in width and height"
        count = self._counts[kind]
        if count == limits.max_count.get(kind):
            return f"this API takes up to {count} {kind} files in one message"
        if limits.max_total_size and self._total_size + len(file.data) > limits.max_total_size:
            return f"this API takes up to {_format_megabytes(limits.max_total_size)} of files in one message"
        has_many_images = kind == "image" and limits.many_images_threshold and count >= limits.many_images_threshold
        pixels = limits.max_pixels_for_many_images
        if has_many_images and max(_get_longest_side(file), self._longest_side) > pixels:
            return f"this API takes up to {limits.many_images_threshold} images where one is over {pixels} pixels"
        return None


def _get_kind(file: File) -> str:
    family = file.media_type.partition("/")[0]
    if family in ("image", "audio", "video") and not file.is_text:
        return family
    return "document"


def _matches_media_type(file: File) -> bool:
    """Return whether the data matches `file.media_type`. An error page saved as "chart.png" does not."""
    if file.media_type == PDF:
        return b"%PDF" in file.data[:1024]
    return file.media_type not in COMMON_IMAGE_TYPES or detect_media_type(file.data) == file.media_type


def _decode_text(file: File) -> str:
    """Return the content of a text `file`, or an empty string for any other file."""
    return file.data.decode(errors="replace") if file.is_text else ""


def _get_longest_side(file: File) -> int:
    return max(get_image_size(file) or [0])


def _format_megabytes(size: int) -> str:
    return f"{size / 1_000_000:.3g} MB"


def _format_subject(labels: list[str]) -> str:
    if len(labels) == 1:
        return f"{labels[0]} was"
    listed = ", ".join(labels[:_MAX_LISTED_NAMES])
    if len(labels) > _MAX_LISTED_NAMES:
        listed += f" and {len(labels) - _MAX_LISTED_NAMES} more"
    return f"{listed} were"


def _inline_files(files: list[tuple[str, File]], remaining_size: int) -> str:
    """Return the labeled contents of the text `files`, truncated to `remaining_size` characters."""
    sections: list[str] = []
    for label, file in files:
        if remaining_size <= 0:
            omitted = [label for label, _ in files[len(sections) :]]
            sections.append(f"\n[{_format_subject(omitted)} left out: the result is too long.]")
            break
        sections.append(_inline_file(label, file, remaining_size))
        remaining_size -= len(sections[-1])
    return "".join(sections)


def _inline_file(label: str, file: File, remaining_size: int) -> str:
    heading = f"\n\n[{label}]\n"
    body = _decode_text(file)
    if len(heading) + len(body) <= remaining_size:
        return heading + body
    marker = f"\n[truncated: the full file is {len(body)} characters long]"
    length = max(remaining_size - len(heading) - len(marker), 0)
    return heading + body[:length] + marker
