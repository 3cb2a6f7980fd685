"""Two ranks under mpiexec on this machine, against one process."""

import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import mpi_program
import numpy as np
import pytest

from cnnrs import _native

# The mpich wheel puts its launcher beside the interpreter.
MPIEXEC = shutil.which("mpiexec", path=Path(sys.executable).parent) or shutil.which("mpiexec")
pytest.importorskip("mpi4py")
pytestmark = pytest.mark.skipif(MPIEXEC is None, reason="needs mpiexec")


def launch(scenario, folder):
    command = [MPIEXEC, "-n", "2", sys.executable, mpi_program.__file__, scenario]
    # With no output to wait for, a hung launcher that is killed cannot hold the test up.
    with (log := folder / "log").open("w") as file:
        code = subprocess.call(
            command, cwd=folder, stdin=subprocess.DEVNULL, stdout=file, stderr=file, timeout=120
        )
    return code, log.read_text()


@pytest.fixture(scope="module")
def together(tmp_path_factory):
    code, log = launch("runs", folder := tmp_path_factory.mktemp("mpi"))
    assert code == 0, log
    return [pickle.loads((folder / f"rank{n}.pickle").read_bytes()) for n in (0, 1)], log, folder


@pytest.mark.filterwarnings("ignore:training ended with one class")
def test_two_ranks_match_each_other_exactly_and_one_process_within_rounding(
    together, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    first, second = (rank["results"] for rank in together[0])
    for name, alone in mpi_program.runs()["results"].items():
        np.testing.assert_equal(second[name], first[name], err_msg=name)
        for key, expected in alone.items():
            np.testing.assert_allclose(first[name][key], expected, 1e-4, 1e-5, err_msg=name + key)


def test_a_resumed_run_ends_like_an_unbroken_one(together):
    results = together[0][1]["results"]
    assert len(results["broken"]["accuracy"]) == 1
    np.testing.assert_equal(results["resumed"], results["plain"])


def test_rank_0_alone_reports_and_saves(together):
    ranks, log, folder = together
    assert log.count("epoch 2/5  loss") == 1
    assert [path.name for path in folder.glob("*.checkpoint")] == ["rank0.checkpoint"]
    assert [len(rank["threads in callbacks"]) for rank in ranks] == [3, 0]


def test_the_ranks_divide_the_cores_while_they_train(together):
    leader, cores = together[0][0], _native.available_threads()
    assert max(leader["threads in callbacks"]) <= max(1, cores // 2)
    if "HYDRA" in subprocess.check_output([MPIEXEC, "--version"], text=True):  # which binds none
        assert leader["threads after"] == cores


@pytest.mark.parametrize(
    ("scenario", "message"),
    [
        ("unlabelled on rank 1", "needs labels"),
        ("other images on rank 1", "same data"),
        ("failing callback", "ZeroDivisionError"),
    ],
)
def test_an_error_on_one_rank_ends_all(tmp_path, scenario, message):
    code, log = launch(scenario, tmp_path)
    assert code != 0
    assert message in log
