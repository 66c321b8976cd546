"""The sandbox applies a format specification to `str(value)` for the types that have none in CPython."""

from itertools import count

import patched_re as re


def format_value(value, specification=""):
    if specification and not isinstance(value, (str, int, float)):
        type_name = type(value).__name__
        if type_name in ("date", "datetime", "time"):
            return value.strftime(specification)
        if type_name != "Decimal":
            raise TypeError(f"unsupported format string passed to {type_name}.__format__")
    return format(value, specification)


def call_format(*args, **kwargs):
    """Return `args[0].format(...)`, with each replacement field formatted by `format_value`."""
    template, *args = args
    if not isinstance(template, str):
        return template.format(*args, **kwargs)
    template.format(*args, **kwargs)  # This validates the syntax and the field names.
    indexes = count()

    def format_field(match):
        if match.group() in ("{{", "}}"):
            return match.group()[0]
        name, path, conversion, specification = match.groups()
        name = name or str(next(indexes))
        value = args[int(name)] if name.isdigit() else kwargs[name]
        for key, attribute in re.findall(r"\[([^\]]+)\]|\.(\w+)", path):
            value = getattr(value, attribute) if attribute else value[int(key) if key.isdigit() else key]
        value = f"{{{conversion}}}".format(value) if conversion else value
        return format_value(value, _FIELD.sub(format_field, specification or ""))

    return _FIELD.sub(format_field, template)


_FIELD = re.compile(r"\{\{|\}\}|\{([^{}!:.\[]*)((?:\[[^\]]+\]|\.\w+)*)(!.)?(?::((?:[^{}]|\{[^{}]*\})*))?\}")
