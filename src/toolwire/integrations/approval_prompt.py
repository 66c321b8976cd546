"""Format a pending call as a plain-text prompt. Text from a model or a tool cannot spoof the prompt's own lines."""

import json

from toolwire._utils.text import escape_unprintable
from toolwire.calls import PendingCall

_HEADINGS = ("Arguments:", "No arguments.", "Origin:", "Question:", "Call ", '"')


def is_owner_decision(call: PendingCall, owner: str | None) -> bool:
    """Return whether a prompt to `owner` can settle `call`. A job is never settled that way."""
    return call.owner == owner and (call.reason == "input" or (call.reason == "approval" and call.owner_may_approve))


def format_approval_prompt(call: PendingCall, *, include_origin: bool = False) -> str:
    """Return the tool's label, and then its question, or its description and a line of JSON for each argument.

    The origin is also included if the call is shown again, because it may be all that has changed.
    """
    title = " ".join(call.display.label.split())
    lines = [title if title == call.name else f"{title} ({call.name})"]
    if call.origin and (include_origin or call.shown_again):
        lines.append(f"Origin: {call.origin}")
    if call.reason == "input":
        lines += ["Question:", *_format_free_text(call.prompt)]
    else:
        lines += _format_free_text(call.prompt or call.display.description)
        lines.append("Arguments:" if call.arguments else "No arguments.")
        for name, value in call.arguments.items():
            lines.append(f"  {json.dumps(name, ensure_ascii=False)}: {json.dumps(value, ensure_ascii=False)}")
    return "\n".join(map(escape_unprintable, lines))


def _format_free_text(text: str | None) -> list[str]:
    """Return the lines of `text`, quoted with ">" unless it is one line that starts unlike the prompt's own.

    Runs of spaces are collapsed, because they can imitate a line break where the text wraps.
    """
    lines = [" ".join(line.split()) for line in (text or "").strip().splitlines()]
    is_ambiguous = len(lines) > 1 or any(line.startswith(_HEADINGS) for line in lines)
    return [f"> {line}" for line in lines] if is_ambiguous else lines
