"""The extension's stub says what the extension has."""

import subprocess
import sys

import pytest


def test_the_stub_matches_the_extension(tmp_path):
    pytest.importorskip("mypy")
    # stubtest first checks the types of all that it reaches, which is `mypy`'s own job.
    (config := tmp_path / "mypy.ini").write_text("[mypy]\nignore_errors = True\n")
    # PyO3 lists every name in an __all__ of its own making.
    (allowed := tmp_path / "allowed").write_text("cnnrs._native.__all__\n")
    command = ["-m", "mypy.stubtest", "cnnrs._native"]
    command += ["--mypy-config-file", config, "--allowlist", allowed]
    done = subprocess.run([sys.executable, *command], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
