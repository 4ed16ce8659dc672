"""Building, caching and running engines, by one code path for TensorRT 10.3 and later, 11, and TensorRT-RTX."""
