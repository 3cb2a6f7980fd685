"""Loading under faults: limits, short memory, Ctrl-C, forks and pipes."""

import gzip
import io
import os
import struct
import subprocess
import sys
import textwrap
import zipfile

import numpy as np
import pytest
from PIL import Image

from cnnrs import Dataset

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="uses fork, /proc and rlimits")
MEGABYTE_OF_ROWS = (b"7," * 511 + b"7\n") * 1024


def run(script, *arguments, stdin=b""):
    """Run a script in a new interpreter, which must end well, and return the lines it prints."""
    code = "import os, sys\nfrom cnnrs import Dataset\n" + textwrap.dedent(script)
    command = [sys.executable, "-c", code, *map(str, arguments)]
    result = subprocess.run(command, input=stdin, capture_output=True, timeout=120)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout.decode().splitlines()


def bomb(path, piece, times, start=b""):
    path.write_bytes(gzip.compress(start) + gzip.compress(piece) * times)
    return path


def folder_of_copies(folder, side, count):
    folder.mkdir()
    Image.new("LA", (side, side)).save(folder / "0.png")
    for number in range(1, count):
        os.link(folder / "0.png", folder / f"{number}.png")
    return folder


def test_a_line_past_the_limit(tmp_path):
    with pytest.raises(ValueError, match="line 2 is over the limit of 32 MiB"):
        Dataset.load(bomb(tmp_path / "a.gz", b"7" * 2**20, 4000, b"1\n"))


def test_a_label_past_the_limit(tmp_path):
    (tmp_path / "a.csv").write_text("label,a\n" + "x" * 256 + ",1")
    with pytest.raises(ValueError, match="limit of 255 characters"):
        Dataset.load(tmp_path / "a.csv")


@linux_only
def test_a_file_past_the_limit(tmp_path):
    (path := tmp_path / "a.csv").write_bytes(MEGABYTE_OF_ROWS)
    os.truncate(path, 17 << 30)
    with pytest.raises(ValueError, match="limit of 16 GiB"):
        Dataset.load(path)
    path.unlink()


def test_an_archive_past_the_limit(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", b"")
        archive.getinfo("x.npy").file_size = 17 << 30
    with pytest.raises(ValueError, match="limit of 16 GiB"):
        Dataset.load(tmp_path / "a.npz")


@linux_only
def test_short_memory_raises(tmp_path):
    header = io.BytesIO()
    np.lib.format.write_array_header_1_0(
        header, {"descr": "|u1", "fortran_order": False, "shape": (1000, 2**20)}
    )
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue())
    paths = [
        bomb(tmp_path / "bytes.gz", MEGABYTE_OF_ROWS, 2000),
        bomb(tmp_path / "floats.gz", MEGABYTE_OF_ROWS, 2000, b"0.5," * 512 + b"\n"),
        bomb(tmp_path / "labels.gz", (b"x" * 200 + b",1\n") * 5000, 1000, b"label,a\n"),
        bomb(tmp_path / "idx.gz", bytes(2**20), 1000, struct.pack(">3I", 0x802, 1000, 2**20)),
        bomb(tmp_path / "batch.bin.gz", bytes(3073 * 300), 1000),
        tmp_path / "a.npz",
        folder_of_copies(tmp_path / "many", 128, 10_000),
        folder_of_copies(tmp_path / "large", 6000, 2),
    ]
    script = """
        import resource
        import cnnrs.data.fitting
        from cnnrs.errors import OutOfMemoryError
        for path in sys.argv[1:]:
            if os.fork() == 0:
                used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
                resource.setrlimit(resource.RLIMIT_AS, (used + 60_000_000,) * 2)
                try:
                    Dataset.load(path)
                except OutOfMemoryError as error:
                    print("memory" in str(error), flush=True)
                os._exit(0)
            assert os.wait()[1] == 0, path
    """
    assert run(script, *paths) == ["True"] * len(paths)


@linux_only
def test_ctrl_c_stops_loading(tmp_path):
    paths = [
        bomb(tmp_path / "text.gz", MEGABYTE_OF_ROWS, 4000),
        bomb(tmp_path / "idx.gz", bytes(2**20), 4000, struct.pack(">3I", 0x802, 4000, 2**20)),
        bomb(tmp_path / "batch.bin.gz", bytes(3073 * 300), 4000),
        folder_of_copies(tmp_path / "images", 500, 2000),
    ]
    # Each file takes seconds of work. Processor time shows how much was done, however busy we are.
    script = """
        import signal, time
        signal.signal(signal.SIGPROF, signal.default_int_handler)
        for path in sys.argv[1:]:
            start = time.process_time()
            signal.setitimer(signal.ITIMER_PROF, 0.25)
            try:
                Dataset.load(path)
            except KeyboardInterrupt:
                print(time.process_time() - start < 0.75 * len(os.sched_getaffinity(0)))
    """
    assert run(script, *paths) == ["True"] * len(paths)


@linux_only
def test_loading_in_a_forked_child_and_on_a_thread(tmp_path):
    paths = bomb(tmp_path / "a.gz", MEGABYTE_OF_ROWS, 4), folder_of_copies(tmp_path / "b", 8, 50)
    script = """
        import threading
        def load():
            print([len(Dataset.load(path)) for path in sys.argv[1:]], flush=True)
        load()
        if os.fork() == 0:
            load()
            os._exit(0)
        os.wait()
        threading.Thread(target=load).start()
    """
    assert run(script, *paths) == ["[4096, 50]"] * 3


@linux_only
def test_text_from_a_pipe():
    script = "print(Dataset.load('/dev/stdin').images.tolist())"
    assert run(script, stdin=b"1,2\n3,4\n") == ["[[1, 2], [3, 4]]"]


def test_importing_leaves_heavy_modules_alone():
    assert run("print({'PIL', 'scipy', 'pooch', 'tifffile'} & set(sys.modules))") == ["set()"]
