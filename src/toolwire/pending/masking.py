"""Mask the secrets in a call's arguments."""

import json
from typing import Any

from toolwire._utils.text import SECRET_MASK
from toolwire.tools.tool import Tool


def mask_sent_arguments(tool: Tool | None, arguments: dict[str, Any]) -> dict[str, Any]:
    """Mask each argument that may contain a secret. `arguments` may be invalid, so an unknown name is masked too."""
    if tool is None or (public_names := tool.input.public_names) is None:
        return arguments
    return {name: value if name in public_names else SECRET_MASK for name, value in arguments.items()}


def mask_arguments(arguments: str | None, displayed_arguments: str | None) -> str | None:
    """Return `arguments` with each argument that has a secret as it is displayed, or None if there is no secret."""
    if arguments is None or displayed_arguments is None or SECRET_MASK not in displayed_arguments:
        return None
    sent, displayed = json.loads(arguments), json.loads(displayed_arguments)
    if not sent.keys() <= displayed.keys():  # A validator has moved values, so any of them may be the secret.
        return displayed_arguments
    masked = sent | {name: displayed[name] for name in sent if SECRET_MASK in json.dumps(displayed[name])}
    return json.dumps(masked, separators=(",", ":"), ensure_ascii=False)
