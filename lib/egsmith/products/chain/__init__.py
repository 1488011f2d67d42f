"""`cegs/`: examples for chain (LF-MMI) training."""

COMMANDS: dict[str, str] = {
    "lattice-align-phones": "Divide the arcs of lattices into phones.",
}
