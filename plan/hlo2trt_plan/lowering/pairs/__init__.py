"""Complex numbers as pairs of real tensors, and Fourier transforms as products of those."""
