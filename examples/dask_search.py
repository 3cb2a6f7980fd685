"""Searches for a batch size and a rate on a Dask cluster.

    python examples/dask_search.py [SCHEDULER_ADDRESS]

With no address, it starts two workers on this machine.
"""

import sys

import joblib
from dask.distributed import Client
from sklearn.model_selection import GridSearchCV

from cnnrs import datasets, models, optim
from cnnrs.sklearn import CNNClassifier

if __name__ == "__main__":
    train, test = datasets.mnist_sample()
    grid = {"batch_size": [32, 128], "optimizer": [optim.Adam(0.0003), optim.Adam(0.003)]}
    search = GridSearchCV(CNNClassifier(models.lenet5(), epochs=3, random_state=0), grid, cv=3)
    local = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    client = Client(sys.argv[1]) if sys.argv[1:] else Client(**local)
    with client, joblib.parallel_config(backend="dask", n_jobs=-1):
        search.fit(train.images, train.labels)
    print(search.best_params_)
    print(f"test accuracy {search.score(test.images, test.labels):.1%}")
