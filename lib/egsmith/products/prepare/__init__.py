"""The product `prepared/`: features, iVectors and lattices, made from audio and transcripts."""
