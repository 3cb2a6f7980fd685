"""Exchange with other frameworks: PyTorch's weights, pretrained networks, and ONNX both ways.

`onnx_export` writes a graph. `onnx_import` reads one: `onnx_file` loads it, `onnx_graph` turns each
node into `symbolic` layers by its entry in `operators` or by one of the `patterns`, and `assembly`
makes a model of the layers that the output needs. `torch_module` does the same with the graph that
`torch_export` has PyTorch write. `pytorch` matches a dict of weights, and `timm` downloads them.
"""
