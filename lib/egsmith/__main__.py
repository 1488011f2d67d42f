"""`python -m egsmith` is the `egsmith` program."""

from egsmith.cli.main import main

main()
