from dataclasses import *


def asdict(value):
    if is_dataclass(value):
        return {name: asdict(getattr(value, name)) for name in value.__dataclass_fields__}
    if isinstance(value, dict):
        return {key: asdict(item) for key, item in value.items()}
    return type(value)([asdict(item) for item in value]) if type(value) in (list, tuple) else value
