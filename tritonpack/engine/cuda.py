"""The few CUDA driver calls that running an engine needs."""

import ctypes
import weakref
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tritonpack.engine.facts import Gpu
from tritonpack.errors import TritonpackError


@cache
def driver() -> Any:
    from cuda.bindings import driver

    return driver


def call(function: str, *arguments: object) -> Any:
    """Call the driver, and return its result or raise its error."""
    status, *results = getattr(driver(), function)(*arguments)
    if status:
        fix = "free GPU memory, or lower max_batch_size and the ranges" if "MEMORY" in status.name else ""
        raise TritonpackError(f"{function} failed with {status.name}", fix=fix)
    return results[0] if results else None


@cache
def find_gpu() -> Gpu | None:
    """The first GPU that CUDA shows this process."""
    try:
        call("cuInit", 0)
        device = call("cuDeviceGet", 0)
    except (ImportError, RuntimeError, TritonpackError):  # no cuda-bindings, no driver, or no device
        return None
    attributes = driver().CUdevice_attribute
    major = call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device)
    minor = call("cuDeviceGetAttribute", attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device)
    name = call("cuDeviceGetName", 256, device).partition(b"\0")[0].decode()
    return Gpu(name=name, compute_capability=f"{major}.{minor}", memory=call("cuDeviceTotalMem", device))


def use_gpu(index: int) -> Any:
    """Make this GPU the calling thread's, and return its context."""
    call("cuInit", 0)
    context = call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", index))
    call("cuCtxSetCurrent", context)
    return context


class Buffer:
    """GPU memory with a page-locked twin on the host."""

    def __init__(self) -> None:
        self.size = 0
        self.device = 0
        self.host = 0
        self._bytes: NDArray[np.uint8] = np.empty(0, np.uint8)

    def reserve(self, size: int) -> bool:
        """Make room for `size` bytes. True if the addresses changed."""
        if self.size and size <= self.size:
            return False
        self.free()
        size = max(size, 256)
        self.device = int(call("cuMemAlloc", size))
        self.host = int(call("cuMemAllocHost", size))
        self.size = size
        self._bytes = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(self.host))
        return True

    def view(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> NDArray[Any]:
        return np.ndarray(shape, dtype, self._bytes)

    def __del__(self) -> None:
        self.free()

    def free(self) -> None:
        if self.size:
            self.size = 0
            call("cuMemFree", self.device)
            call("cuMemFreeHost", self.host)


class Graph:
    def __init__(self, executable: Any, stream: int) -> None:
        self._executable, self._stream = executable, stream
        weakref.finalize(self, driver().cuGraphExecDestroy, executable).atexit = False

    def launch(self) -> None:
        call("cuGraphLaunch", self._executable, self._stream)


def record_graph(stream: int, work: Callable[[], object]) -> Graph | None:
    """What `work` puts on the stream, as a graph; None if it does something that cannot be recorded."""
    call("cuStreamSynchronize", stream)
    call("cuStreamBeginCapture", stream, driver().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)
    try:
        try:
            work()
        finally:
            graph = call("cuStreamEndCapture", stream)
    except TritonpackError:
        return None
    executable = call("cuGraphInstantiate", graph, 0)
    call("cuGraphDestroy", graph)
    return Graph(executable, stream)
