"""`cnnrs demo`."""

from __future__ import annotations

import shutil

import click
import numpy as np

from cnnrs import CNN, datasets, models

_EPOCHS = 10
_SHADES = np.array(list(" .:+#@"))


def _drawn(image: np.ndarray) -> list[str]:
    """Draw a 28 × 28 digit without its blank margin. A character is twice as tall as it is wide."""
    cells = image[2:26, 4:24].reshape(12, 2, 20).mean(axis=1)
    return ["".join(row) for row in _SHADES[(cells * len(_SHADES) / 256).astype(int)]]


def _show(images: np.ndarray, labels: np.ndarray, predicted: np.ndarray) -> None:
    for lines in zip(*map(_drawn, images), strict=True):
        click.echo("".join(lines).rstrip())
    for label, guess in zip(labels, predicted, strict=True):
        caption = f"predicted {guess}" + ("" if guess == label else f", is {label}")
        click.secho(caption.center(20), fg="green" if guess == label else "red", nl=False)
    click.echo()


@click.command()
def demo() -> None:
    """Train the classic network on the built-in sample of MNIST digits."""
    train, test = datasets.mnist_sample()
    cnn = CNN(models.classic(), seed=0)
    click.echo(f"Training the classic network on {len(train):,} handwritten digits", err=True)
    seconds = sum(cnn.train(train, _EPOCHS).seconds)

    images, labels, predicted = test.images, np.asarray(test.labels), cnn.predict(test)
    across = min(max(shutil.get_terminal_size().columns // 20, 1), 6)
    _show(images[:across], labels[:across], predicted[:across])
    click.echo(
        f"\n{_EPOCHS} epochs took {seconds:.2f} s, at {_EPOCHS * len(train) / seconds:,.0f} images "
        f"a second.\nAccuracy on {len(test):,} digits that it has not seen: "
        f"{np.mean(predicted == labels):.1%}\nNext, on your own data: cnnrs train DATA -o model.cnn"
    )
