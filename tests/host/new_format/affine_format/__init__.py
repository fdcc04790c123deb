"""A format for tests. A file is JSON, and stands for `scale * x + offset` on a vector of four floats."""
