"""Registering 1,000 typed functions and exporting them, beside pydantic-ai.

Each round defines new functions and models, so that no candidate finds its own earlier work in a cache.
"""

import gc
from random import Random
from time import process_time

from pydantic_ai import Tool as PydanticAITool
from pydantic_ai.profiles.openai import OpenAIJsonSchemaTransformer

from benchmarks.timing import format_duration, print_table
from toolwire import ToolRegistry

FUNCTION_COUNT = 1000
ROUND_COUNT = 3

PREAMBLE = '''
from datetime import date
from enum import Enum
from typing import Annotated, Literal
from pydantic import BaseModel, Field

class Priority(Enum):
    LOW = "low"
    HIGH = "high"

class Address(BaseModel):
    """A postal address."""
    street: str = Field(description="The street and number.")
    city: str
    postcode: str | None = None

class Item(BaseModel):
    sku: str
    quantity: int = Field(1, ge=1)

class Order(BaseModel):
    items: list[Item]
    address: Address
    priority: Priority = Priority.LOW
'''
SCALARS = ["str", "int", "float", "bool", "str | None", "list[str]", "date", 'Literal["a{number}", "b"]']
FIELDS = [
    'Annotated[str, Field(description="The text of {number}.")]',
    'Annotated[int, Field(description="The count of {number}.", ge=1, le=100)]',
    'Annotated[list[str] | None, Field(description="The labels of {number}.")]',
]
MODELS = [
    "Address",
    "Order",
    "list[Item]",
    "Priority",
    "Address | None",
    'Annotated[Order, Field(description="{number}.")]',
]
ANNOTATIONS_BY_WORKLOAD = {
    "Scalars": SCALARS,
    "`Field` descriptions": FIELDS,
    "Shared models": ["str", "int", *MODELS],
    "Mixed": [*SCALARS, *SCALARS, *FIELDS, *MODELS],
}


def define_functions(annotations, seed):
    generator = Random(seed)
    sources = [PREAMBLE]
    for index in range(FUNCTION_COUNT):
        types = generator.choices(annotations, k=generator.randint(2, 5))
        parameters = [f"p{n}: {text.format(number=generator.randrange(10**9))}" for n, text in enumerate(types)]
        entries = "".join(f"        p{n}: Value {n} of task {index}.\n" for n in range(len(types)))
        docstring = f'"""Run task {index}.\n\n    Args:\n{entries}    """'
        sources.append(f"def task_{index}({', '.join(parameters)}, limit: int = 10) -> str:\n    {docstring}\n")
    namespace = {"__name__": __name__}
    exec("\n".join(sources), namespace)
    return [namespace[f"task_{index}"] for index in range(FUNCTION_COUNT)]


def export_with_toolwire(functions, strict):
    tools = ToolRegistry()
    for function in functions:
        tools.register(function)
    return tools.export("openai", strict=strict, dialect={"max_tools": None})


def export_with_pydantic_ai(functions, strict):
    declarations = []
    for function in functions:
        definition = PydanticAITool(function).tool_def
        parameters = definition.parameters_json_schema
        if strict:
            parameters = OpenAIJsonSchemaTransformer(parameters, strict=True).walk()
        declaration = {"name": definition.name, "description": definition.description, "parameters": parameters}
        declarations.append({"type": "function", "function": declaration})
    return declarations


def measure_export_time(export, annotations, strict, seed):
    functions = define_functions(annotations, seed)
    gc.collect()
    gc.freeze()
    start = process_time()
    declarations = export(functions, strict)
    seconds = process_time() - start
    assert len(declarations) == FUNCTION_COUNT
    return seconds


def compare_exports(annotations, strict):
    rounds = [
        [
            measure_export_time(export, annotations, strict, seed)
            for export in (export_with_toolwire, export_with_pydantic_ai)
        ]
        for seed in range(ROUND_COUNT)
    ]
    own_seconds, peer_seconds = map(min, zip(*rounds, strict=True))
    return f"{format_duration(own_seconds)} / {format_duration(peer_seconds)} ({peer_seconds / own_seconds:.1f}x)"


def main():
    rows = (
        [name, *(compare_exports(annotations, strict) for strict in (False, True))]
        for name, annotations in ANNOTATIONS_BY_WORKLOAD.items()
    )
    print_table(["1,000 functions: toolwire / pydantic-ai", "Plain", "Strict"], rows)


if __name__ == "__main__":
    main()
