"""Remove secret arguments from validation errors, whose text is stored and displayed."""

import re
from typing import Any

from toolwire._utils.json import collect_scalars
from toolwire._utils.text import SECRET_MASK
from toolwire.errors import InvalidArguments, Problem

_QUOTED_VALUE = re.compile(r"(?<=, got ).+|^.+(?= is not allowed here$)", re.DOTALL)
"""The forms in which a schema error quotes a value, which may be truncated or escaped."""
_MIN_SECRET_LENGTH = 3


def redact_problems(error: InvalidArguments, public_names: frozenset[str], arguments: dict[str, Any]) -> None:
    """In the problems of `error` that are not under one of `public_names`, mask the values of the other `arguments`."""
    private_values = [value for name, value in arguments.items() if name not in public_names]
    secrets = [str(value) for value in collect_scalars(private_values) if not isinstance(value, bool | None)]
    secrets.sort(key=len, reverse=True)

    def redact_problem(problem: Problem) -> Problem:
        if re.split(r"[.\[]", problem.path)[0] in public_names:
            return problem
        message = _QUOTED_VALUE.sub(SECRET_MASK, problem.message)
        for secret in secrets:  # A user's validator may quote a value in any form.
            if len(secret) >= _MIN_SECRET_LENGTH and secret in message:
                message = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", SECRET_MASK, message)
        return Problem(problem.path, message)

    error.problems = tuple(map(redact_problem, error.problems))
