"""The side of a worker that runs user code."""
