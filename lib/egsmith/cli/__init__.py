"""One thin module for each family of commands."""
