"""Runs the code in README.md and under docs/.

Each page runs from top to bottom in a scratch folder: its `python` blocks in one namespace, and
the lines of its `sh` and `bash` blocks that start with `cnnrs`. The folder starts with:

    train.format, test.format   JavaCNN's files: 1,000 digits with the label last, 200 without
    train.csv, test.csv         the same digits as Kaggle has them, with a header
    digits.npz                  the training digits as `images` and `labels`
    images/, test_images/       200 and 50 digits as 28 × 28 PNGs, in the folders 0 to 9
    photo.jpg                   a colour photo of a 3, dark on light
    cells/, unlabelled/         16-bit TIFFs of 32 × 32, in three unequal classes and loose
    nuclei/                     train/ and test/, with small images/, masks/ and instances/
    noisy/, clean/              TIFFs of the same names
    model.cnn                   a trained model for 28 × 28 digits

A comment such as `<!-- needs: torch, mpi4py -->` on the line above a block names the modules
without which it is only compiled. `network` counts as present if CNNRS_NETWORK is set.
"""

import importlib.util
import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import cnnrs

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
BLOCK = re.compile(r"^(?:<!-- needs: ([^>]*) -->\s*)?^```(\w*)\n(.*?)^```$", re.M | re.S)


def is_present(need):
    return os.environ.get("CNNRS_NETWORK") if need == "network" else importlib.util.find_spec(need)


def run_commands(script):
    for arguments in re.findall(r"^cnnrs (.*)", script.replace("\\\n", " "), re.M):
        command = f'"{sys.executable}" -m cnnrs {arguments}'
        done = subprocess.run(command, shell=True, capture_output=True, text=True)
        assert done.returncode == 0, f"cnnrs {arguments}\n{done.stderr}"


def name_of(page):
    """With a word for `pytest -k torch` to find."""
    needs = " ".join(block[1] or "" for block in BLOCK.finditer(page.read_text(encoding="utf-8")))
    return page.relative_to(ROOT).as_posix() + " with torch" * ("torch" in needs)


@pytest.mark.parametrize("page", PAGES, ids=name_of)
def test_the_page_runs(page, sample_files, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(sample_files, tmp_path / "page"))
    monkeypatch.setenv("MPLBACKEND", "agg")
    text, namespace = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    for block in BLOCK.finditer(text):
        needs, language, source = block.groups("")
        can_run = all(map(is_present, needs.replace(",", " ").split()))
        if "torch" in needs and "network" not in needs and os.environ.get("CNNRS_NO_SKIPS"):
            assert can_run, f"a block needs {needs}"
        if language == "python":
            # Padded, so that a traceback gives the page's own line numbers.
            code = compile("\n" * text.count("\n", 0, block.start(3)) + source, page, "exec")
            if can_run:
                exec(code, namespace)
        elif language in ("sh", "bash") and can_run:
            run_commands(source)


def test_the_reference_has_every_public_name():
    pages = "".join(page.read_text(encoding="utf-8") for page in ROOT.glob("docs/reference/*.md"))
    listed = set(re.findall(r"^\.\. auto\w+:: cnnrs\.([\w.]+)", pages, re.M))
    names = set(dir(cnnrs)) - {"__version__"}
    assert {"CNN", "optim", "data"} <= names
    for name in names - listed:
        module = getattr(cnnrs, name)
        assert inspect.ismodule(module), name
        assert all({inner, f"{name}.{inner}"} & listed for inner in dir(module)), name
