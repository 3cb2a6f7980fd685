"""Data-parallel training over an mpi4py communicator."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

import numpy as np

from cnnrs._extras import require

T = TypeVar("T")


class Ranks:
    """The processes that train together. With no communicator there is one."""

    def __init__(self, comm: Any) -> None:
        self._comm = None if comm is None or comm.Get_size() == 1 else comm
        self.leads = self._comm is None or self._comm.Get_rank() == 0
        self.group = None if self._comm is None else (comm.Get_rank(), comm.Get_size(), self._sum)

    def _sum(self, values: np.ndarray) -> None:
        assert self._comm is not None
        self._comm.Allreduce(require("mpi4py.MPI", "mpi").IN_PLACE, values)

    def from_leader(self, compute: Callable[[], T]) -> T:
        """Call `compute` on rank 0 alone, and return its result on every rank."""
        if self._comm is None:
            return compute()
        result: T = self._comm.bcast(compute() if self.leads else None)
        return result

    @contextmanager
    def failing_together(self) -> Iterator[None]:
        """End every rank if one fails, since the others would wait for it for ever."""
        try:
            yield
        except BaseException:
            if self._comm is not None:
                traceback.print_exc()
                sys.stderr.flush()
                self._comm.Abort(1)
            raise
