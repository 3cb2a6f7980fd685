"""Exchange with other frameworks: PyTorch's weights, pretrained networks, and ONNX both ways."""
