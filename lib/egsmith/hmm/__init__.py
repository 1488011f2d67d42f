"""The transition model, alignments and posteriors."""
