"""Every type of component that Kaldi 5.5 has."""
