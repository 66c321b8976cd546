"""Code mode: the built-in tool `run_code`, which runs a model's program that calls the other tools.

`prelude/` is not imported on the host. Its modules run inside the sandbox, and supply what the sandbox lacks.
"""
