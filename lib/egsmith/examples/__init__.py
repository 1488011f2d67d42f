"""The example types and what is done to them."""
