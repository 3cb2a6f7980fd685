"""Train and run convolutional networks fast on a CPU."""
