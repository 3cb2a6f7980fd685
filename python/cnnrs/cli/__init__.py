"""The `cnnrs` command."""

import click

from cnnrs import __version__
from cnnrs.cli.demo import demo


@click.group(commands=[demo], context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="cnnrs")
def main() -> None:
    """Train and run convolutional networks on a CPU."""
