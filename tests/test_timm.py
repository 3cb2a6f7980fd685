"""The ready networks against timm's own, on the real weights. They need CNNRS_NETWORK=1."""

import os

import numpy as np
import pytest
from PIL import Image

from cnnrs.models.ready import NETWORKS

timm = pytest.importorskip("timm")
torch = pytest.importorskip("torch")
pytestmark = pytest.mark.skipif(not os.environ.get("CNNRS_NETWORK"), reason="needs CNNRS_NETWORK=1")


@pytest.mark.parametrize("name", NETWORKS)
def test_files_get_timms_answers(name, tmp_path):
    rng, paths = np.random.default_rng(0), []
    for size in [(320, 240), (251, 500), (90, 77)]:
        blotches = Image.fromarray(rng.integers(256, size=(12, 12, 3), dtype="u1"))
        paths.append(tmp_path / f"{size[0]}.jpg")
        blotches.resize(size, Image.Resampling.BICUBIC).save(paths[-1])
    theirs = timm.create_model(NETWORKS[name].weights.model, pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(theirs))
    with torch.no_grad():
        expected = theirs(torch.stack([prepare(Image.open(path)) for path in paths])).softmax(1)
    ours = NETWORKS[name](pretrained=True).predict_proba(paths)
    np.testing.assert_allclose(ours, expected, rtol=2e-3, atol=1e-7)
