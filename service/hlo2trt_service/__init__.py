"""The HTTP service and the `hlo2trt` command."""
