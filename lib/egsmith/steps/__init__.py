"""The steps that any product may have, and `egsmith check`, which foretells them."""
