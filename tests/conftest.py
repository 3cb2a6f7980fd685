"""Settings for the whole suite.

Hypothesis draws the same examples at every run. `CNNRS_EXAMPLES=2000 pytest` draws that many fresh
ones for each test instead. With `CNNRS_NO_SKIPS=1`, a run that skips anything fails.
"""

import os

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture.engine import ConjectureRunner

# ONNX Runtime reports usage over the network unless this is set before it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
if not os.environ.get("CNNRS_NETWORK"):
    # No test downloads weights, or depends on those that this machine has.
    os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": os.path.join(os.devnull, "hub")}  # noqa: PTH118

examples = os.environ.get("CNNRS_EXAMPLES")
settings.register_profile(
    "cnnrs",
    max_examples=int(examples or 250),
    derandomize=not examples,
    deadline=None,
    print_blob=True,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("cnnrs")
# Hypothesis follows each new example with near copies of it, and has no setting against that. They
# would be three quarters of the networks drawn.
ConjectureRunner.generate_mutations_from = lambda runner, data: None


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CNNRS_NO_SKIPS") and (skipped := reporter.stats.get("skipped")):
        reporter.write_line(f"\nCNNRS_NO_SKIPS is set, but {skipped[0].nodeid} was skipped")
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session")
def sample_files(tmp_path_factory):
    """A folder of the files that test_docs.py lists. Tests must leave it as it is."""
    import samples

    samples.write_all(folder := tmp_path_factory.mktemp("samples"))
    return folder
