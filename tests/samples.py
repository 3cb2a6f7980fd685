"""Small files of the kinds that users have, made from the shipped MNIST sample."""

import numpy as np
from PIL import Image

from cnnrs import CNN, datasets, models

CELL_COUNTS = {"healthy": 90, "infected": 40, "dividing": 20}


def write_rows(path, *columns, header=""):
    rows = np.column_stack([column.reshape(len(column), -1) for column in columns])
    np.savetxt(path, rows, "%d", ",", header=header, comments="")


def write_image(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path)


def write_class_folders(folder, images, labels):
    for row, (image, label) in enumerate(zip(images, labels, strict=True)):
        write_image(folder / str(label) / f"{row}.png", image)


def write_photo(path, digit):
    """Dark ink, off the centre of light paper."""
    page = Image.new("L", (400, 300))
    page.paste(Image.fromarray(digit).resize((200, 200), Image.Resampling.BICUBIC), (60, 40))
    Image.fromarray(230 - np.asarray(page) // 4 * 3).convert("RGB").save(path)


def cell(kind, random):
    """A 16-bit micrograph of a disc, a ring, or two small discs."""
    rows, columns = np.indices((32, 32)) - random.uniform(13, 19, (2, 1, 1))
    if kind == "dividing":
        angle = random.uniform(0, np.pi)
        across, along = 5 * np.sin(angle), 5 * np.cos(angle)
        lit = sum(np.hypot(rows + s * across, columns + s * along) < 4 for s in (-1, 1))
    else:
        radius = np.hypot(rows, columns) / random.uniform(6, 9)
        lit = (radius < 1) & (radius > (0.6 if kind == "infected" else -1))
    return random.normal(600 + 2500 * lit, 100).astype(np.uint16)


def write_cells(folder):
    random = np.random.default_rng(0)
    for kind, count in CELL_COUNTS.items():
        for number in range(count):
            write_image(folder / "cells" / kind / f"{number}.tif", cell(kind, random))
        for number in range(3):
            write_image(folder / "unlabelled" / f"{kind}{number}.tif", cell(kind, random))


def write_micrographs(folder):
    """Write a few images of nuclei with both kinds of mask, and noisy copies of them."""
    random = np.random.default_rng(0)
    for number in range(8):
        rows, columns = np.indices((32, 40))[:, None] - random.uniform(4, 30, (2, 4, 1, 1))
        distances = np.hypot(rows, columns)
        objects = np.where(distances.min(0) < 4, distances.argmin(0) + 1, 0).astype(np.uint8)
        clean = np.where(objects, 180, 30).astype(np.uint8)
        noisy = random.normal(clean, 10).clip(0, 255).astype(np.uint8)
        part = folder / "nuclei" / ("train" if number < 6 else "test")
        write_image(part / "images" / f"{number}.png", noisy)
        write_image(part / "masks" / f"{number}.png", (objects > 0) * np.uint8(255))
        write_image(part / "instances" / f"{number}.png", objects)
        write_image(folder / "noisy" / f"{number}.tif", noisy)
        write_image(folder / "clean" / f"{number}.tif", clean)


def write_all(folder):
    """Write the files that test_docs.py lists."""
    whole, test = datasets.mnist_sample()
    train, test = whole[:1000], test[:200]
    pixels = ",".join(f"pixel{number}" for number in range(784))
    write_rows(folder / "train.format", train.images, train.labels)
    write_rows(folder / "test.format", test.images)
    write_rows(folder / "train.csv", train.labels, train.images, header=f"label,{pixels}")
    write_rows(folder / "test.csv", test.images, header=pixels)
    np.savez(folder / "digits.npz", images=train.images, labels=train.labels)
    write_class_folders(folder / "images", train.images[:200], train.labels[:200])
    write_class_folders(folder / "test_images", test.images[:50], test.labels[:50])
    write_photo(folder / "photo.jpg", test.images[test.labels == 3][0])
    write_cells(folder)
    write_micrographs(folder)
    cnn = CNN(models.mnist_recipe(), seed=0)
    cnn.train(whole, 2)
    cnn.saveModel(folder / "model.cnn")
