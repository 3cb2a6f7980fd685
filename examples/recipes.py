"""Trains on MNIST or Fashion-MNIST, by a quick recipe or by a longer, more accurate one."""

from seeds import arguments, report, scored_on

from cnnrs import CNN, Augment, Layer, LayerBuilder, datasets, models, optim


def deeper(*stages: list[int]) -> LayerBuilder:
    """Padded 3 × 3 convolutions with batch norm, and max-pooling after each stage of them."""
    builder = LayerBuilder([Layer.buildInputLayer(28)])
    for stage in stages:
        for maps in stage:
            builder.addLayer(
                Layer.buildConvLayer(maps, 3, activation="relu", padding="same", batch_norm=True)
            )
        builder.addLayer(Layer.buildSampLayer(2, mode="max"))
    builder.addLayer(Layer.buildDropoutLayer(0.2))
    builder.addLayer(Layer.buildDenseLayer(128, activation="relu", batch_norm=True))
    return builder.addLayer(Layer.buildOutputLayer(10, activation="softmax"))


# The data, the network, the epochs, the peak rate and the augmentation.
RECIPES = {
    "mnist-quick": (datasets.mnist, models.mnist_recipe(), 1, 0.01, None),
    "mnist-best": (
        datasets.mnist,
        deeper([16], [32, 32], [64]),
        12,
        0.01,
        Augment(shift=1, rotation=10, zoom=0.1),
    ),
    "fashion-quick": (datasets.fashion_mnist, models.fashion_recipe(), 6, 0.006, None),
    "fashion-best": (
        datasets.fashion_mnist,
        deeper([32], [64, 64], [96]),
        20,
        0.006,
        Augment(flip_horizontal=True, shift=1),
    ),
}

parser = arguments(__doc__)
parser.add_argument("recipe", choices=RECIPES)
options = parser.parse_args()
load, builder, epochs, peak, augment = RECIPES[options.recipe]
train, test = scored_on(load(options.folder), options.validate)


def accuracy(seed: int) -> float:
    optimizer = optim.AdamW(optim.OneCycle(peak), betas=(0.8, 0.95), weight_decay=0.05)
    cnn = CNN(builder, 128, optimizer=optimizer, seed=seed, threads=options.threads)
    cnn.train(train, epochs, label_smoothing=0.1, augment=augment)
    return cnn.test(test)


report("accuracy", options.seeds, accuracy)
