"""Datasets and losses for PyTorch."""
