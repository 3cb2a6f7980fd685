"""Trains the classic network on MNIST exactly as DeepLearnToolbox does."""

from seeds import arguments, report, scored_on

from cnnrs import CNN, Layer, LayerBuilder, Size, datasets, optim

parser = arguments(__doc__, seeds=5)
parser.add_argument("--epochs", type=int, default=1)
options = parser.parse_args()
train, test = scored_on(datasets.mnist(options.folder), options.validate)

builder = LayerBuilder()
builder.addLayer(Layer.buildInputLayer(Size(28, 28), normalize=255))
builder.addLayer(Layer.buildConvLayer(6, Size(5, 5)))
builder.addLayer(Layer.buildSampLayer(Size(2, 2)))
builder.addLayer(Layer.buildConvLayer(12, Size(5, 5)))
builder.addLayer(Layer.buildSampLayer(Size(2, 2)))
builder.addLayer(Layer.buildOutputLayer(10, initial_bias=0))


def error(seed: int) -> float:
    cnn = CNN(builder, 50, optimizer=optim.SGD(1.0), seed=seed, threads=options.threads)
    cnn.train(train, options.epochs)
    return 1 - cnn.test(test)


report("error", options.seeds, error)
