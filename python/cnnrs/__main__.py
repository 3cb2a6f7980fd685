"""`python -m cnnrs` is the `cnnrs` command."""

from cnnrs.cli import main

main(prog_name="cnnrs")
