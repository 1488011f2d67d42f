"""A made-up product, which `test_new_product.py` names in EGSMITH_PRODUCTS.

Its examples are windows of features, each times its utterance's gain. It has no model, reads a
table of single numbers, drops the quiet windows, and has a dataset.
"""
