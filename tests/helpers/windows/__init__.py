"""A made-up product, which `test_new_product.py` adds to a copy of the library.

Its examples are windows of features. It has no model and no labels, and drops the quiet windows.
"""

COMMANDS = {}
