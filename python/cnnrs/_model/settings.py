"""The settings of a `CNN`, and what to say when a user sets something else."""

from __future__ import annotations

SETTINGS = ("optimizer", "loss", "batch_size", "threads", "frozen", "preparation", "check_scale")
# What other libraries call a setting, and how it is made here.
_ELSEWHERE = {
    "learning_rate lr rate alpha momentum weight_decay optimiser scheduler": (
        "Set cnn.optimizer, as in cnn.optimizer = optim.AdamW(0.001)"
    ),
    "trainable requires_grad freeze": "Set cnn.frozen to the indices of layers that must not learn",
    "criterion loss_function loss_fn": "Set cnn.loss",
    "n_jobs num_threads workers": "Set cnn.threads",
    "epochs num_epochs": "Pass it to train, as in cnn.train(data, 5)",
    "validation shuffle label_smoothing class_weight clip_norm augment early_stopping checkpoint": (
        "Pass it to train, as in cnn.train(data, 5, {name}=...)"
    ),
    "classes seed": "Pass it when the model is made, as in CNN(layers, {name}=...)",
}


def no_such_setting(name: str) -> AttributeError:
    """Return the error for a name that is not among `SETTINGS`."""
    from difflib import get_close_matches

    advice = {word: text for words, text in _ELSEWHERE.items() for word in words.split()}
    advice |= {setting: f"Set cnn.{setting}" for setting in SETTINGS}
    nearest = [advice[word].format(name=word) for word in get_close_matches(name, advice, 1, 0.8)]
    listed = f"The settings are {', '.join(SETTINGS)}"
    return AttributeError(". ".join([f"{name} is not a setting of a CNN", *nearest, listed]))
