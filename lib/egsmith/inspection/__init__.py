"""Looking inside a file whose kind is not known."""
