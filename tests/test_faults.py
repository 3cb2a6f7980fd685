"""Kills, full disks, memory caps, Ctrl-C and a terminal, each tried for real in a child process."""

import contextlib
import errno
import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from toys import DATA, bits, plain, run_python, start_python, trained

from cnnrs import CNN

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="Linux's limits and signals")

WIDE = (
    "CNN([Layer.buildInputLayer(8), Layer.buildDenseLayer({}), Layer.buildOutputLayer(3)], seed=0)"
)


@pytest.mark.parametrize(
    "saving", ["while True: cnn.saveModel(path)", "cnn.train(DATA[:3], 10**6, checkpoint=path)"]
)
def test_a_kill_in_the_middle_of_saving_leaves_the_previous_file_whole(saving, tmp_path):
    def is_replacing():
        with contextlib.suppress(FileNotFoundError):
            return path.exists() and any(f.stat().st_size for f in tmp_path.glob(".cnnrs-*"))

    path = tmp_path / "model.cnn"
    with start_python(f"path, cnn = sys.argv[1], {WIDE.format(20_000)}\n{saving}", path) as child:
        try:
            # Stopped first, so that the kill is known to land while a draft is open.
            while True:
                assert child.poll() is None, child.stderr.read()
                if is_replacing():
                    child.send_signal(signal.SIGSTOP)
                    os.waitpid(child.pid, os.WUNTRACED)
                    if is_replacing():
                        break
                    child.send_signal(signal.SIGCONT)
                time.sleep(0.001)
        finally:
            child.kill()
    assert np.isfinite(CNN.loadModel(path).forward(DATA)).all()


def test_a_full_disk_leaves_the_previous_file_whole(tmp_path):
    trained().saveModel(path := tmp_path / "model.cnn")
    script = """
        import resource
        cnn, path = modern(), sys.argv[1]
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
        for save in [
            lambda: cnn.saveModel(path),
            lambda: cnn.train(DATA, 2, checkpoint=path),
            lambda: cnn.predict(DATA, path),
        ]:
            try:
                save()
            except OSError as error:
                print(error.errno, error.filename)
    """
    assert run_python(script, path) == [f"{errno.EFBIG} {path}"] * 3
    assert bits(CNN.loadModel(path)) == bits(trained())
    assert list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize("name", ["absent/run.cnn", "absent/", "file/run.cnn", ".", "x" * 300])
def test_an_unwritable_checkpoint_is_reported_before_training(name, tmp_path):
    (tmp_path / "file").touch()
    cnn = plain()
    with pytest.raises(OSError, match=re.escape(f"{tmp_path}/{name}")):
        cnn.train(DATA, 1, checkpoint=f"{tmp_path}/{name}")
    assert bits(cnn) == bits(plain())
    assert os.listdir(tmp_path) == ["file"]  # noqa: PTH208


def test_a_read_only_file_or_folder_is_respected():
    script = """
        import tempfile
        cnn = trained()
        if os.geteuid() == 0:
            # Permissions do not bind root.
            os.seteuid(65534)
        with tempfile.TemporaryDirectory() as folder:
            (kept := Path(folder, "kept.cnn")).write_text("precious")
            kept.chmod(0o444)
            Path(folder, "closed").mkdir(0o555)
            for name in ["new.cnn", "kept.cnn", "closed/new.cnn"]:
                try:
                    cnn.saveModel(Path(folder, name))
                except PermissionError:
                    print(name)
            print(kept.read_bytes() == b"precious")
    """
    assert run_python(script) == ["kept.cnn", "closed/new.cnn", "True"]


def test_what_does_not_fit_under_a_memory_cap_raises_and_never_aborts(tmp_path):
    script = f"""
        import pickle, resource
        path = sys.argv[1]
        wide = lambda units: {WIDE.format("units")}
        cnn = wide(20_000)
        cnn.train(DATA[:3], 1, checkpoint=path)
        state, many = cnn.state_dict(), np.broadcast_to(IMAGES[0], (10**6, 8, 8))
        calls = {{
            "build": lambda: wide(10**7),
            "forward": lambda: cnn.forward(many, 1),
            "trace": lambda: cnn.trace(many, np.zeros(10**6, np.uint8)),
            "load": lambda: CNN.loadModel(path),
            "save": lambda: cnn.saveModel(path + "2"),
            "state": lambda: cnn.load_state_dict(state),
            "pickle": lambda: pickle.loads(pickle.dumps(cnn)),
            "resume": lambda: wide(20_000).train(DATA[:3], 1, checkpoint=path, resume=True),
            "train": lambda: wide(20_000).train(DATA[:3], 1, checkpoint=path + "2"),
        }}
        for name, call in calls.items():
            # The model is 5 MB, so these caps stop a call at each of its large allocations.
            for room in range(2, 120, 4):
                used = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
                resource.setrlimit(resource.RLIMIT_AS, (used + (room << 20), -1))
                try:
                    call()
                    break
                except MemoryError:
                    print(name)
                finally:
                    resource.setrlimit(resource.RLIMIT_AS, (-1, -1))
                if name in ("build", "forward", "trace"):
                    break
        print(trained().test(DATA))
    """
    # Large blocks then come straight from the system, so the cap binds at once.
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MALLOC_MMAP_THRESHOLD_", "65536")
        patch.setenv("MALLOC_ARENA_MAX", "1")
        *refusals, accuracy = run_python(script, tmp_path / "run.cnn")
    names = ["build", "forward", "trace", "load", "save", "state", "pickle", "resume", "train"]
    assert set(refusals) == set(names)
    assert accuracy == "1.0"


def test_ctrl_c_stops_long_calls_and_leaves_a_usable_model():
    script = """
        import signal, threading
        signal.signal(signal.SIGINT, signal.default_int_handler)
        deep = [Layer.buildConvLayer(64, 5, padding="same", activation="tanh")] * 2
        cnn = CNN([Layer.buildInputLayer(8), *deep, Layer.buildOutputLayer(3)], 3, seed=0)
        cnn.train(DATA[:1], 1)
        # Minutes of work for each call.
        endless = Dataset(np.broadcast_to(IMAGES[0], (4 * 10**6, 8, 8)), np.zeros(4 * 10**6, "u1"))
        for call in [lambda data: cnn.train(data, 1), cnn.predict, cnn.evaluate]:
            try:
                threading.Timer(0.6, os.kill, (os.getpid(), signal.SIGINT)).start()
                call(endless)
            except KeyboardInterrupt:
                print(np.isfinite(cnn.forward(DATA[:3])).all(), len(cnn.train(DATA[:1], 1)))
    """
    assert run_python(script) == ["True 1"] * 3


@pytest.mark.skipif(not shutil.which("tmux"), reason="needs tmux")
def test_the_bar_shows_in_a_terminal_and_ctrl_c_clears_it(tmp_path_factory):
    # A short path, since a socket's is limited.
    socket = tmp_path_factory.mktemp("t") / "s"
    script = """
import signal
from toys import *
signal.alarm(150)  # so that it cannot outlive a test that fails
cnn = plain()
cnn.train(DATA, 2, validation=UNSEEN)
before = bits(cnn)
try:
    cnn.train(DATA[np.arange(3 * 10**6) % 60], 1000)
except KeyboardInterrupt:
    print("kept its steps:", bits(cnn) != before, cnn.test(DATA))
input()
"""

    def tmux(*arguments):
        command = ["tmux", "-u", "-f", os.devnull, "-S", socket, *arguments]
        return subprocess.run(command, check=True, capture_output=True, text=True).stdout

    def screen_with(pattern):
        deadline = time.monotonic() + 60
        while not re.search(pattern, screen := tmux("capture-pane", "-p", "-J")):
            assert time.monotonic() < deadline, screen
            time.sleep(0.05)
        return screen

    command = "exec " + shlex.join([sys.executable, "-c", script])
    tmux("new-session", "-d", "-x", "100", "-y", "12", "-c", Path(__file__).parent, command)
    try:
        screen_with(r"epoch +\d+/1000 \|.{10,}\| .* left, loss .*, accuracy .*%, .*images/s")
        tmux("send-keys", "C-c")
        screen = screen_with("kept its steps")
    finally:
        tmux("kill-server")
    assert re.match(r"epoch 1/2  loss .* val acc .*\nepoch 2/2  loss ", screen)
    assert "\nkept its steps: True 1.0" in screen
    assert " left, " not in screen
