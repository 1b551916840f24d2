"""Weight files, and how a bundle's own tensors are made from them."""
