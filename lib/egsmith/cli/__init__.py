"""The commands that belong to no product."""
