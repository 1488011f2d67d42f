"""The stages of `make_demo.py`. Each reads and writes under the working directory."""
