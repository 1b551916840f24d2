"""TensorRT itself: its backends, a typed layer over its networks, and its lists of kernels."""
