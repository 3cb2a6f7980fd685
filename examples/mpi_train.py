"""Trains one network on several processes or machines.

    mpiexec -n 2 python -m mpi4py examples/mpi_train.py

With `-m mpi4py`, an error outside `train` ends every rank too.
"""

from mpi4py import MPI

from cnnrs import CNN, datasets, models

train, test = datasets.mnist_sample()
cnn = CNN(models.convnet(), 128, seed=0)
history = cnn.train(train, 3, validation=test, comm=MPI.COMM_WORLD)

if MPI.COMM_WORLD.rank == 0:
    print(history)
    cnn.saveModel("model.cnn")
