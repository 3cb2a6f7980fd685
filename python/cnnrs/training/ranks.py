"""Data-parallel training over an mpi4py communicator."""

from __future__ import annotations

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from cnnrs import _native
from cnnrs._checks import wrong_type
from cnnrs._extras import require
from cnnrs.training.learner import Learner

T = TypeVar("T")


class Ranks:
    """The processes that train together. With no communicator there is one."""

    def __init__(self, comm: Any) -> None:
        rank, size = 0, 1
        if comm is not None:
            self._mpi = require("mpi4py.MPI", "mpi")
            if not isinstance(comm, self._mpi.Intracomm):
                raise wrong_type("comm", "a communicator such as MPI.COMM_WORLD", comm)
            rank, size = comm.Get_rank(), comm.Get_size()
        self._comm = None if size == 1 else comm
        self.is_root = rank == 0
        self.group = None if size == 1 else (rank, size, self._sum)

    def _sum(self, values: np.ndarray) -> None:
        assert self._comm is not None
        self._comm.Allreduce(self._mpi.IN_PLACE, values)

    def from_root(self, compute: Callable[[], T]) -> T:
        """Call `compute` on rank 0 alone, and return its result on every rank."""
        if self._comm is None:
            return compute()
        result: T = self._comm.bcast(compute() if self.is_root else None)
        return result

    def follow_optimizer(self, learner: Learner) -> None:
        """Take up rank 0's optimiser, which a callback there may have changed."""
        optimizer = self.from_root(lambda: learner.settings.optimizer)
        if optimizer != learner.settings.optimizer:
            learner.configure(optimizer=optimizer)

    @contextmanager
    def sharing_cores(self, learner: Learner) -> Iterator[None]:
        """Give a model that has no number of threads its share of its machine's cores."""
        share = None if self._comm is None else self._share_of_cores()
        if share is None or learner.settings.threads is not None:
            yield
            return
        learner.configure(threads=share)
        try:
            yield
        finally:
            learner.configure(threads=None)

    def _share_of_cores(self) -> int:
        """Return the least share among the ranks, since every step waits for the slowest."""
        assert self._comm is not None
        # mpiexec may have bound ranks to cores of their own, which they need not divide.
        cores = getattr(os, "sched_getaffinity", lambda _: {0})(0)
        host = self._mpi.Get_processor_name()
        places = self._comm.allgather((host, cores))
        rivals = sum(other == host and bool(theirs & cores) for other, theirs in places)
        return max(1, int(min(self._comm.allgather(_native.available_threads() // rivals))))

    @contextmanager
    def aborting_on_error(self) -> Iterator[None]:
        """End every rank if one fails, since the others would wait for it for ever."""
        try:
            yield
        except BaseException:
            if self._comm is not None:
                import traceback

                traceback.print_exc()
                sys.stderr.flush()
                self._comm.Abort(1)
            raise
