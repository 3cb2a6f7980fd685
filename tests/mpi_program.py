"""The program that tests/test_mpi.py runs, alone and under mpiexec: `mpi_program.py SCENARIO`."""

import pickle
import sys
from pathlib import Path

import numpy as np

from cnnrs import CNN, Augment, Dataset, EarlyStopping, Layer, optim

RNG = np.random.default_rng(0)
IMAGES, LABELS = RNG.normal(5, 2, (41, 8, 8, 2)), RNG.integers(3, size=41)
IMAGES[..., 0] += LABELS[:, None, None]
# Batches of 8 leave one of a single image, and so a rank with none.
TRAINING, HELD_OUT = Dataset(IMAGES[:33], LABELS[:33]), Dataset(IMAGES[33:], LABELS[33:])


def network(seed=0, **options):
    normed = Layer.buildConvLayer(4, 3, activation="tanh", padding=1, batch_norm=True)
    layers = [
        Layer.buildInputLayer(8, channels=2),
        normed,
        Layer.buildResidualLayer([normed], activation="silu"),
        Layer.buildSampLayer(2),
        Layer.buildDropoutLayer(0.25),
        Layer.buildDenseLayer(6, activation="tanh"),
        Layer.buildOutputLayer(3, activation="softmax"),
    ]
    return CNN(layers, 8, optimizer=optim.SGD(0.05, momentum=0.9), seed=seed, **options)


def outcome(cnn, history):
    figures = ("batch_loss", "accuracy", "validation_loss", "rate")
    return cnn.state_dict() | {name: np.array(getattr(history, name)) for name in figures}


def runs(comm=None, rank=0):
    """Weights and histories by the name of the run. Only rank 0's seed should count."""
    results, seen = {}, []

    def run(name, cnn, epochs=3, **options):
        results[name] = outcome(cnn, cnn.train(TRAINING, epochs, comm=comm, **options))

    def slow_down(cnn, history):
        seen.append(cnn.threads)
        cnn.optimizer = optim.SGD(0.05 / (1 + len(history)), momentum=0.9)
        return len(history) == 3

    run("plain", network(rank))
    run("options", network(rank, threads=1 + rank), clip_norm=0.5, class_weight="balanced")
    run("augmented", network(rank), augment=Augment(shift=1), label_smoothing=0.1)
    run("stopped early", network(rank), 9, validation=HELD_OUT, early_stopping=EarlyStopping(1))
    run("callback", cnn := network(rank), 5, callback=slow_down, progress=True)
    (frozen := network(rank)).frozen = [1, 2]
    run("frozen", frozen, validation=0.2)
    checkpoint = f"rank{rank}.checkpoint"
    run("broken", network(rank), checkpoint=checkpoint, callback=lambda cnn, history: True)
    run("resumed", network(rank), checkpoint=checkpoint, resume=True)
    return {"results": results, "threads in callbacks": seen, "threads after": cnn.threads}


if __name__ == "__main__":
    from mpi4py import MPI

    comm, scenario = MPI.COMM_WORLD, sys.argv[1]
    if scenario == "runs":
        Path(f"rank{comm.rank}.pickle").write_bytes(pickle.dumps(runs(comm, comm.rank)))
    elif scenario == "unlabelled on rank 1":
        network().train(Dataset(IMAGES) if comm.rank else TRAINING, 1, comm=comm)
    elif scenario == "other images on rank 1":
        network().train(Dataset(IMAGES + comm.rank, LABELS), 1, comm=comm)
    elif scenario == "failing callback":
        network().train(TRAINING, 2, comm=comm, callback=lambda cnn, history: 1 / 0)
