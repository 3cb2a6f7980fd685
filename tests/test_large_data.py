"""More image files than fit in memory, and what long work shows."""

import errno
import io
import mmap
import re
import subprocess
import sys
import tempfile
import threading
from pathlib import Path

import numpy as np
import pytest

from cnnrs import CNN, Dataset, _progress, auto
from cnnrs.data import images, memory, sources
from cnnrs.errors import OutOfMemoryError
from cnnrs.training.progress import ProgressBar

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")


@pytest.fixture
def little_memory(monkeypatch, tmp_path):
    monkeypatch.setattr(memory, "_ALWAYS_FITS", 0)
    monkeypatch.setattr(memory, "_allowed", lambda: 1000)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))


@pytest.fixture
def terminal(monkeypatch):
    def open_terminal(columns):
        screen = type("Terminal", (io.StringIO,), {"isatty": lambda _: True})()
        monkeypatch.setattr(sys, "stderr", screen)
        monkeypatch.setattr("tqdm.std._screen_shape_wrapper", lambda: lambda _: (columns - 1, 24))
        return screen

    return open_terminal


def nameless_files():
    links = (link.readlink() for link in Path("/proc/self/fd").iterdir() if link.is_symlink())
    return [link for link in links if link.name.endswith("(deleted)")]


def test_mapped_images_train_to_the_same_weights(sample_files, request, tmp_path):
    held = Dataset.load(sample_files / "images")
    request.getfixturevalue("little_memory")
    mapped = Dataset.load(sample_files / "images")
    assert isinstance(mapped.images.base.base, mmap.mmap)
    assert sys.platform == "win32" or not list(tmp_path.iterdir())
    recipes = [auto.choose(data, epochs=2) for data in (held, mapped)]
    assert recipes[0].train().batch_loss == recipes[1].train().batch_loss


@on_linux
def test_the_file_has_no_name_is_not_in_memory_and_goes_with_its_array(little_memory, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", "/dev/shm")
    before = nameless_files()
    array = memory.roomy_array((100, 100), np.uint8)
    [own] = set(nameless_files()) - set(before)
    assert not own.is_relative_to("/dev/shm")
    del array
    assert nameless_files() == before


def test_full_disks_are_named(little_memory, sample_files, monkeypatch):
    def full(*_, **__):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(tempfile, "TemporaryFile", full)
    with pytest.raises(OutOfMemoryError, match=r"no disk has room.*Set TMPDIR"):
        Dataset.load(sample_files / "images")


@on_linux
def test_a_container_s_limit_counts(monkeypatch, tmp_path):
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    (tmp_path / "memory.max").write_text(f"{800 << 20}\n")
    (tmp_path / "memory.high").write_text("max\n")
    assert memory.fits_easily(100 << 20)
    assert not memory.fits_easily(101 << 20)


@on_linux
def test_a_limit_on_the_address_space_is_named():
    code = (
        "import resource; from cnnrs.data import memory\n"
        "resource.setrlimit(resource.RLIMIT_AS, (2**30, 2**30))\n"
        "assert not memory.fits_easily(2**28)\n"
        "memory.roomy_array((2**30,), 'u1')"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert "ulimit -v" in run.stderr.splitlines()[-1]


@pytest.mark.parametrize("method", ["predict", "predict_proba", "forward"])
def test_prediction_reads_files_in_pieces(sample_files, monkeypatch, method):
    answer = getattr(CNN.loadModel(sample_files / "model.cnn"), method)
    whole, made = answer(sample_files / "images"), []
    monkeypatch.setattr(sources, "_VALUES_IN_A_PIECE", 7 * 28 * 28)
    monkeypatch.setattr(
        images,
        "roomy_array",
        lambda shape, dtype, _: made.append(shape[0]) or np.empty(shape, dtype),
    )
    np.testing.assert_allclose(answer(sample_files / "images"), whole, atol=1e-5)
    assert (max(made), sum(made)) == (7, len(whole))


def test_only_long_reading_shows_a_bar(sample_files, terminal, monkeypatch):
    screen = terminal(80)
    monkeypatch.setattr(_progress, "_PATIENCE", 1000)
    Dataset.load(sample_files / "images")
    monkeypatch.setattr(_progress, "_PATIENCE", -1)
    with _progress.hidden():
        Dataset.load(sample_files / "images")
    assert not screen.getvalue()
    assert f" of {len(Dataset.load(sample_files / 'images')):,}, " in screen.getvalue()


@pytest.mark.parametrize("columns", [50, 80, 120])
def test_the_training_bar_keeps_its_room(terminal, columns):
    screen, bar = terminal(columns), ProgressBar(100, 0, 1000, True)
    bar.report(500, 0.25, 0.5, 0.001)
    bar._bar.refresh()
    line = screen.getvalue().rpartition("\r")[2]
    bar.close()
    assert len(line) < columns
    assert len(re.search(r"\|(.*)\|", line)[1]) >= 18
    assert ("accuracy 50.0%" in line, "rate" in line) == (columns >= 80, columns >= 120)


@on_linux
def test_a_seldom_read_array_keeps_its_values_and_its_thread_ends_with_it(monkeypatch):
    monkeypatch.setattr(memory, "_MOST_SELDOM_READ_BYTES", 0)
    monkeypatch.setattr(memory, "_RELEASE_SECONDS", 0.001)
    before = set(threading.enumerate())
    array = memory.roomy_array((1 << 20,), np.int32, is_seldom_read=True)
    [thread] = set(threading.enumerate()) - before
    for step in range(20):
        array[:] = np.arange(len(array)) + step
        np.testing.assert_array_equal(array, np.arange(len(array)) + step)
    del array
    thread.join(30)
    assert not thread.is_alive()
