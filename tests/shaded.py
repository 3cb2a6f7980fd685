"""Tiny image files that their shade identifies."""

import numpy as np
from PIL import Image


def fill(folder, files):
    """Write each file as an image of one shade or of given pixels, or as bytes."""
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, bytes):
            path.write_bytes(content)
        else:
            pixels = np.full((4, 6), content, np.uint8) if isinstance(content, int) else content
            Image.fromarray(pixels).save(path, "TIFF" if path.suffix == ".tif" else "PNG")
    return folder


def shades(data):
    return data.images[:, 0, 0, 0].tolist()
