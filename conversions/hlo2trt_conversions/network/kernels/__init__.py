"""What an engine launches, read from the list that TensorRT for RTX logs as it builds."""
