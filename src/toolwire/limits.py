"""Size limits on calls, schemas and results."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True, kw_only=True)
class Limits:
    """Pass one to `ToolRegistry(limits=...)` or `Stream(limits=...)`."""

    max_argument_size: int = 8 * 1024 * 1024
    """Length of one call's arguments, as JSON text."""

    max_depth: int = 64
    """Nesting of arrays and objects in one call's arguments. The JSON parser itself stops at 200."""

    max_calls: int = 128
    """Calls that run in one turn. Each later one gets an error result."""

    max_nesting_depth: int = 8
    """Levels of inner turns below a turn, as when a sub-agent's tool starts another sub-agent."""

    max_schema_nodes: int = 50_000
    """Subschemas in one tool's schema once its references are inlined."""

    max_result_size: int = 100_000
    """Characters of a result that the model reads. `ToolResult.value` keeps all of it."""

    max_turn_result_size: int = 0
    """Characters that the results of one turn share. The default, 0, becomes 200,000 or twice `max_result_size`,
    whichever is larger. A smaller value than `max_result_size` lowers that too."""

    max_program_seconds: float = 10
    """Processor time of one program in code mode. The time that its calls take is not counted."""

    max_program_memory: int = 128 * 1024 * 1024
    """Bytes of memory that one program may use."""

    max_program_calls: int = 5_000
    """Tool calls that one program may make."""

    def __post_init__(self) -> None:
        turn_size = self.max_turn_result_size or max(200_000, 2 * self.max_result_size)
        object.__setattr__(self, "max_turn_result_size", turn_size)
        object.__setattr__(self, "max_result_size", min(self.max_result_size, turn_size))


DEFAULT_LIMITS = Limits()
