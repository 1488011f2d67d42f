"""What a run wrote and from what: which files are egsmith's, and which results are current."""
