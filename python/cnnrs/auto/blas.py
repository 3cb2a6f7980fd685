"""Keeps NumPy's linear algebra from competing with the engine for the cores."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """Run BLAS on the calling thread alone.

    Its workers keep spinning for a tenth of a second after each call, which stalls the engine's
    barriers. With one thread the result also does not depend on the number of cores.
    """
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, "blas"):
        yield
