"""Tool definition from a function, a type or a JSON Schema."""
