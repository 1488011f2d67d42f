"""`cegs/`: examples for chain (LF-MMI) training."""

COMMANDS: dict[str, str] = {}
