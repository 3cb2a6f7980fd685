"""The `cnnrs` command. Results go to standard output, and all else to standard error."""

from __future__ import annotations

import io
import re
import sys
import warnings
from typing import Any

import click

from cnnrs import __version__
from cnnrs._text import printable_lines
from cnnrs.cli.demo import demo
from cnnrs.cli.evaluate import evaluate
from cnnrs.cli.export import export
from cnnrs.cli.info import info
from cnnrs.cli.output import show
from cnnrs.cli.predict import predict
from cnnrs.cli.train import train

_INTERRUPTED = 130
# The library's advice names Python's arguments. Here it has to name options.
_SPELLINGS = {
    r"\bheader=False\b": "--no-header",
    r"\binstances=False\b": "--no-instances",
    r"\binstances=True\b": "--instances",
    r"\b(masks|targets|ignore)=": r"--\1 ",
    r"\bcheck_scale=False\b": "--no-check-scale",
    r"\b(header|skip_broken|channels_first|resume)=True\b": lambda m: f"--{m[1].replace('_', '-')}",
    r"\b(label_index|image_folder|file_column)\b(=?)": lambda m: (
        f"--{m[1].replace('_', '-')}{' ' * len(m[2])}"
    ),
    r"\b(decimal|channels|prepare|encoding|part|tags)=": r"--\1 ",
    r'class_weight="balanced"': "--balance",
    r"\bpretrained=PATH": "--weights PATH",
}


def _for_command_line(problem: BaseException | str) -> str:
    if isinstance(problem, OSError) and problem.filename and problem.strerror:
        return f"{problem.filename}: {problem.strerror}"
    text = str(problem) or type(problem).__name__
    for python, option in _SPELLINGS.items():
        text = re.sub(rf"(?<= ){python}", option, text)  # type: ignore[call-overload]
    return text


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    show(f"Warning: {_for_command_line(message)}", err=True)


class _Commands(click.Group):
    """Ends on the user's errors with a message and no traceback."""

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                # Pillow warns from 89 million pixels, which is within the limit that cnnrs checks.
                warnings.filterwarnings("ignore", "Image size .* could be decompression bomb")
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # Click ends quietly.
        except KeyboardInterrupt:
            click.echo("Interrupted.", err=True)
            ctx.exit(_INTERRUPTED)
        except click.ClickException as error:
            # Click's own messages quote the command's words, which a wildcard may have supplied.
            vars(error)["message"] = printable_lines(error.message)
            raise
        except (ValueError, TypeError, OSError, ImportError, MemoryError) as error:
            raise click.ClickException(printable_lines(_for_command_line(error))) from error


@click.group(
    cls=_Commands,
    commands=[demo, train, evaluate, predict, info, export],
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)
@click.version_option(__version__, prog_name="cnnrs")
def main() -> None:
    """Train and run convolutional networks on a CPU.

    Data is a folder with a subfolder of images for each class, a folder of images/ and masks/, a
    CSV of values or of file names, or an IDX, .npy, .npz, .mat or CIFAR-10 file.

    The exit status is 0 for success, 1 for an error, 2 for wrong usage, 3 for a score below
    --min-accuracy, --min-iou or --min-psnr, and 130 after Ctrl-C.
    """
