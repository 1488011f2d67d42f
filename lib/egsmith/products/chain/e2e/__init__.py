"""`chain: {e2e: true}`: examples of whole utterances, from transcripts in place of lattices."""
