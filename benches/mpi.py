"""Times `convnet` on one rank and on several, each with one thread: `python benches/mpi.py`.

It takes turns between the two, and prints the medians.
"""

import argparse
import subprocess
import sys
import time
from statistics import median

import numpy as np

from cnnrs import CNN, Dataset, models, optim

STEPS = 100


def time_steps(batch: int) -> None:
    """Prints, on rank 0, the seconds of a step and of one sum of the gradient alone."""
    from mpi4py import MPI

    comm, rng = MPI.COMM_WORLD, np.random.default_rng(0)
    images = rng.integers(256, size=(STEPS * batch, 28, 28), dtype=np.uint8)
    data = Dataset(images, images[:, :14].mean((1, 2)).argsort().argsort() * 10 // len(images))
    cnn = CNN(models.convnet(), batch, optimizer=optim.Adam(0.001), seed=0, threads=1)
    # The first epoch warms up.
    step = median(cnn.train(data, 4, comm=comm, progress=False).seconds[1:]) / STEPS
    gradient = np.zeros(sum(array.size for array in cnn.state_dict().values()), np.float32)
    comm.Barrier()
    began = time.perf_counter()
    for _ in range(STEPS):
        comm.Allreduce(MPI.IN_PLACE, gradient)
    if comm.rank == 0:
        print(step, (time.perf_counter() - began) / STEPS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        return time_steps(arguments.batch)
    worker = [sys.executable, __file__, "--worker", f"--batch={arguments.batch}"]
    times: dict[int, list[list[str]]] = {1: [], arguments.ranks: []}
    for ranks in [*times] * arguments.repeats:
        line = subprocess.check_output(["mpiexec", "-n", str(ranks), *worker], text=True)
        times[ranks].append(line.split())
    medians = {ranks: np.median(np.array(rows, float), 0) for ranks, rows in times.items()}
    for ranks, (step, total) in medians.items():
        print(
            f"ranks {ranks}: {arguments.batch / step:,.0f} images/s, {step * 1e3:.2f} ms a step, "
            f"{total * 1e3:.3f} ms a sum, {medians[1][0] / step:.2f}×"
        )


if __name__ == "__main__":
    main()
