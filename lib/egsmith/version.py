"""The version, which needs no installed package to be known."""

VERSION = "0.1.0"
__version__ = VERSION
