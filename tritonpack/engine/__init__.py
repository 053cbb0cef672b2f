"""TensorRT. Only `worker` and the modules that it imports load the library, in a child process."""
