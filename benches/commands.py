"""Times `cnnrs train`, `evaluate` and `predict` from files to files, and says where the time goes.

Each folder needs train/ and test/. Run it twice if pretrained weights are yet to be downloaded.
"""

import argparse
import json
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from report import table
from sampler import OTHER

SAMPLER = Path(__file__).with_name("sampler.py")
COLUMNS = ("Start-up", "Reading", "Arithmetic", "Writing", OTHER)
NOTES = """\
Times are seconds. Start-up has the interpreter, imports and loading weights. Arithmetic is the
engine's, which also cuts and augments each batch. Other is the Python around it.
"""


def run(arguments: list[object], folder: Path) -> list[tuple[str, str, float]]:
    """A command's seconds, by part and by function."""
    samples, start = folder / "samples.json", time.perf_counter()
    command = [sys.executable, SAMPLER, samples, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True)
    elapsed = time.perf_counter() - start
    if result.returncode:
        sys.exit(result.stderr)
    rows = json.loads(samples.read_text(encoding="utf-8"))
    return [*rows, ("Start-up", "the interpreter", elapsed - sum(row[2] for row in rows))]


def commands(data: Path, output: Path, epochs: int | None) -> list[list[object]]:
    """What a user would type. The model is kept beside the predictions."""
    model = output.with_name("model.cnn")
    return [
        ["train", data / "train", "-o", model, *(["--epochs", epochs] if epochs else [])],
        ["evaluate", model, data / "test"],
        ["predict", model, data / "test", "-o", output],
    ]


def main() -> None:
    """Prints the times, and then the functions that take longest outside the arithmetic."""
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=Path, help="photographs, in a subfolder for each class")
    parser.add_argument("--masks", type=Path, help="images/ and masks/")
    parser.add_argument("--epochs", type=int, help="default: the command's own choice")
    parser.add_argument("--top", type=int, default=5, help="functions to list for each command")
    options = parser.parse_args()
    given = {"labels.csv": options.photos, "masks": options.masks}
    if not (jobs := {output: data for output, data in given.items() if data}):
        parser.error("give --photos, --masks or both")

    totals, costliest = [], []
    for output, data in jobs.items():
        with TemporaryDirectory() as folder:
            for command in commands(data, Path(folder, output), options.epochs):
                rows, parts, which = run(command, Path(folder)), Counter(), [data.name, command[0]]
                for part, _, seconds in rows:
                    parts[part] += seconds
                cells = [
                    f"{seconds:.2f}"
                    for seconds in (parts.total(), *map(parts.__getitem__, COLUMNS))
                ]
                totals.append([*which, *cells, f"{parts['Arithmetic'] / parts.total():.0%}"])
                rest = sorted((row for row in rows if row[0] != "Arithmetic"), key=lambda r: -r[2])
                costliest += [[*which, *row[:2], f"{row[2]:.2f}"] for row in rest[: options.top]]
    print(
        table(["Data", "Command", "All", *COLUMNS, "Share of arithmetic"], totals), NOTES, sep="\n"
    )
    if costliest:
        print(table(["Data", "Command", "Part", "Function < its caller", "Seconds"], costliest))


if __name__ == "__main__":
    main()
