"""What cnnrs should compute, in plain float64 NumPy that shares no code with it.

Values are (N, C, H, W) arrays, and a vector is a 1 × 1 map. An operator is a function that returns
its output and its backward function. That takes `delta`, the gradient of the loss at the output,
and returns the gradient at each input.

`network` runs the operators of `linear`, `pooling`, `norms`, `activations`, `joins` and
`rearranging`, forward and then back from one of `losses`. `training` adds the `optimizers`.
"""
