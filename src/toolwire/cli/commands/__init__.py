"""The subcommands. `parser.py` names each handler, and its module is imported on demand."""
