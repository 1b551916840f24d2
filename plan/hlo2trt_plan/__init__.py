"""StableHLO in, a plan of segments out. Knows no TensorRT and no HTTP."""
