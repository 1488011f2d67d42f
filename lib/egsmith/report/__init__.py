"""Statistics into pages and plots."""
