"""Build TensorRT engines from StableHLO through an hlo2trt service, and run the result."""
