"""Examples for chain (LF-MMI) training, their supervision, and the graphs that weigh it."""
