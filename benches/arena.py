"""Runs the contenders in turns, each in a process that is stopped outside its turn (Linux)."""

import argparse
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import quote

from cases import Case

HERE = Path(__file__).resolve().parent
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "cnnrs-benches"
OURS = "cnnrs"
TASKS = ("train", "batch", "single")
# Each of our `train` calls starts by copying the weights, which a real epoch spreads thin.
LEAST_STEPS = 4

# Without these, glibc hands large blocks back to the kernel and faults them in at every step.
KEEP_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(2**34), "MALLOC_MMAP_THRESHOLD_": str(2**30)}
TORCH_COMPILE = {
    "BENCH_TORCH_COMPILE": "1",
    "TORCHINDUCTOR_CACHE_DIR": str(CACHE / "inductor"),
    "TORCHINDUCTOR_COMPILE_THREADS": "1",  # a pool of compilers would run on in others' turns
}
JAX = {
    "JAX_PLATFORMS": "cpu",
    "JAX_COMPILATION_CACHE_DIR": str(CACHE / "jax"),
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
}


@dataclass(frozen=True)
class Contender:
    """A module in `contenders`, the tasks that it enters, and its process's settings."""

    module: str
    tasks: tuple[str, ...]
    environment: dict[str, str] = field(default_factory=dict)


CONTENDERS = {
    OURS: Contender("ours", TASKS),
    "pytorch": Contender("pytorch", ("train",), KEEP_MEMORY),
    "torch.compile": Contender("pytorch", ("train",), KEEP_MEMORY | TORCH_COMPILE),
    "jax": Contender("jax_optax", ("train",), KEEP_MEMORY | JAX),
    "onnxruntime": Contender("onnx_runtime", ("batch", "single"), KEEP_MEMORY),
    "openvino": Contender("open_vino", ("batch", "single"), KEEP_MEMORY),
}
PEERS = [name for name in CONTENDERS if name != OURS]
COMPILERS = ("torch.compile", "jax")  # these take minutes over a large network


class Process:
    """A running `worker.py`."""

    def __init__(self, module: str, environment: dict[str, str]) -> None:
        self.module = module
        self.child = subprocess.Popen(
            [sys.executable, HERE / "worker.py", module],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | environment,
        )

    def ask(self, method: str, *arguments: Any) -> Any:
        """Wakes the process for one call of a `Worker` method."""
        self.child.send_signal(signal.SIGCONT)
        try:
            pickle.dump((method, arguments), self.child.stdin)
            self.child.stdin.flush()
            answer = pickle.load(self.child.stdout)
        except (BrokenPipeError, EOFError):
            raise SystemExit(f"{self.module}.py ended with status {self.child.wait()}") from None
        self.child.send_signal(signal.SIGSTOP)
        return answer

    def close(self) -> None:
        """Ends the process."""
        self.child.kill()
        self.child.communicate()


class Arena(ExitStack):
    """The contenders' processes, each started at its first turn and ended with the arena."""

    def __init__(self, names: Sequence[str], repeats: int, seconds: float) -> None:
        super().__init__()
        self.names, self.repeats, self.seconds = names, repeats, seconds
        self.processes: dict[str, Process] = {}
        self.folder = Path(self.enter_context(TemporaryDirectory()))

    def file(self, network: str, suffix: str) -> Path:
        """Where the contenders leave a network for one another."""
        return self.folder / (quote(network, safe="") + suffix)

    def ask(self, name: str, method: str, *arguments: Any) -> Any:
        """Gives a contender one turn."""
        if name not in self.processes:
            self.processes[name] = Process(CONTENDERS[name].module, CONTENDERS[name].environment)
            self.callback(self.processes[name].close)
        return self.processes[name].ask(method, *arguments)

    def race(self, case: Case, task: str, among: Sequence[str] | None = None) -> dict[str, float]:
        """Each contender's images a second: the median of alternating repeats."""
        names = [name for name in among or self.names if task in CONTENDERS[name].tasks]
        images, onnx = case.images_per_unit(task), self.file(case.name, ".onnx")
        work = ("training", case) if task == "train" else ("prediction", case, images, onnx)
        if task != "train" and set(names) - {OURS} and not onnx.exists():
            self.ask("pytorch", "call", "export", case, onnx)
        for name in names:
            least = LEAST_STEPS if (name, task) == (OURS, "train") else 1
            self.ask(name, "prepare", self.seconds, least, *work)
        rounds = [{name: self.ask(name, "repeat") for name in names} for _ in range(self.repeats)]
        return {name: images * median(rates[name] for rates in rounds) for name in names}


def entrants(peers: Sequence[str] | None, compilers: bool) -> list[str]:
    """cnnrs, and the peers that were named or else the usual ones."""
    usual = [name for name in PEERS if compilers or name not in COMPILERS]
    return [OURS, *(usual if peers is None else peers)]


def add_race_arguments(
    parser: argparse.ArgumentParser, tasks: Sequence[str], repeats: int, seconds: float
) -> None:
    """The options that choose what is raced, by whom, and for how long."""
    about_peers = (
        f"default: all, but {' and '.join(COMPILERS)} only on the small networks that have names; "
        "name none to run cnnrs alone"
    )
    parser.add_argument("--tasks", nargs="+", choices=tasks, default=tasks)
    parser.add_argument("--peers", nargs="*", choices=PEERS, help=about_peers)
    parser.add_argument("--repeats", type=int, default=repeats, help="default: %(default)s")
    parser.add_argument("--seconds", type=float, default=seconds, help="a repeat's length")
