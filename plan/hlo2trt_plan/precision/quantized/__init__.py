"""Products of what the module has already quantized, in the forms that the builder fuses."""
