"""Unary gRPC calls, framed by hand (RFC 9113): grpcio spends more CPU on a call than Triton does.

One stream at a time and no header table leave so little of HTTP/2 that this is all of it.
"""

import asyncio
import struct
from functools import lru_cache
from urllib.parse import unquote

import hpack

from tritonpack.endpoint.load.lane import LONGEST_REASON, Lane, NotProcessedError, RequestFailedError
from tritonpack.endpoint.load.orders import Route

_PREFACE = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
_DATA, _HEADERS, _, _RESET, _SETTINGS, _, _PING, _GO_AWAY, _WINDOW_UPDATE, _CONTINUATION = range(10)
_END_STREAM, _ACK, _END_HEADERS, _PADDED, _PRIORITY = 1, 1, 4, 8, 32
_HEADER_TABLE_SIZE, _ENABLE_PUSH, _INITIAL_WINDOW_SIZE, _MAX_FRAME_SIZE = 1, 2, 4, 5
_DEFAULT_WINDOW, _DEFAULT_FRAME, _LARGEST = 2**16 - 1, 2**14, 2**31 - 1
_FRAME_HEAD, _SETTING, _NUMBER = struct.Struct(">IBI"), struct.Struct(">HI"), struct.Struct(">I")
_OUR_SETTINGS = {
    _HEADER_TABLE_SIZE: 0,
    _ENABLE_PUSH: 0,
    _INITIAL_WINDOW_SIZE: _LARGEST,
    _MAX_FRAME_SIZE: 2**20,
}


class GrpcLane(Lane):
    def __init__(self, route: Route) -> None:
        super().__init__(route)
        self._stream = -1
        self._unread = bytearray()
        self._unsent = memoryview(b"")
        self._window = self._stream_window = self._initial_window = _DEFAULT_WINDOW
        self._frame_size = _DEFAULT_FRAME
        self._received = 0
        self._header_block, self._stream_ends = b"", False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        super().connection_made(transport)
        settings = b"".join(_SETTING.pack(*pair) for pair in _OUR_SETTINGS.items())
        self.transport.write(_PREFACE + _frame(_SETTINGS, 0, 0, settings))
        self._grant(_LARGEST - _DEFAULT_WINDOW)

    def write(self, message: bytes) -> None:
        self._stream += 2
        self._unsent, self._stream_window = memoryview(message), self._initial_window
        self._send([_frame(_HEADERS, _END_HEADERS, self._stream, self.route.grpc_headers or b"")])

    def data_received(self, data: bytes) -> None:
        unread, start = self._unread, 0
        unread += data
        try:
            while len(unread) - start >= _FRAME_HEAD.size:
                length_and_kind, flags, stream = _FRAME_HEAD.unpack_from(unread, start)
                body = start + _FRAME_HEAD.size
                if (end := body + (length_and_kind >> 8)) > len(unread):
                    break
                if (kind := length_and_kind & 255) == _DATA:
                    self._on_data(flags, end - body)
                else:
                    self._on_frame(kind, flags, stream, bytes(unread[body:end]))
                start = end
        except (struct.error, IndexError, hpack.HPACKError):
            self.close(RequestFailedError("the reply is not HTTP/2"))
        del unread[:start]

    def _send(self, pieces: list[bytes | memoryview]) -> None:
        """Write `pieces`, and as much of the message as the server has room for."""
        while (size := min(len(self._unsent), self._frame_size, self._window, self._stream_window)) > 0:
            flags = _END_STREAM if size == len(self._unsent) else 0
            pieces += [_FRAME_HEAD.pack(size << 8 | _DATA, flags, self._stream), self._unsent[:size]]
            self._unsent = self._unsent[size:]
            self._window -= size
            self._stream_window -= size
        if pieces:
            self.transport.writelines(pieces)

    def _grant(self, size: int) -> None:
        self.transport.write(_frame(_WINDOW_UPDATE, 0, 0, _NUMBER.pack(size)))

    def _on_data(self, flags: int, size: int) -> None:
        self._received += size
        if self._received > _LARGEST // 2:
            self._grant(self._received)
            self._received = 0
        if flags & _END_STREAM:
            self.close(RequestFailedError("a proxy answered with something other than gRPC"))

    def _on_frame(self, kind: int, flags: int, stream: int, body: bytes) -> None:
        if kind in (_HEADERS, _CONTINUATION) and stream == self._stream:
            self._on_headers(kind, flags, body)
        elif kind == _WINDOW_UPDATE:
            (more,) = _NUMBER.unpack(body)
            self._window += more if stream == 0 else 0
            self._stream_window += more if stream == self._stream else 0
            self._send([])
        elif kind == _SETTINGS and not flags & _ACK:
            self._on_settings(dict(_SETTING.iter_unpack(body)))
        elif kind == _PING and not flags & _ACK:
            self.transport.write(_frame(_PING, _ACK, 0, body))
        elif kind == _RESET and stream == self._stream:
            self.close(RequestFailedError(f"the call was reset, with HTTP/2 error {_NUMBER.unpack(body)[0]}"))
        elif kind == _GO_AWAY:
            self.reusable = False
            if _NUMBER.unpack_from(body)[0] < self._stream:
                self.close(NotProcessedError("the server takes no new calls"))

    def _on_settings(self, settings: dict[int, int]) -> None:
        initial = settings.get(_INITIAL_WINDOW_SIZE, self._initial_window)
        self._stream_window += initial - self._initial_window
        self._initial_window = initial
        self._frame_size = settings.get(_MAX_FRAME_SIZE, self._frame_size)
        self._send([_frame(_SETTINGS, _ACK, 0, b"")])

    def _on_headers(self, kind: int, flags: int, body: bytes) -> None:
        if kind == _HEADERS:
            body = body[1 : len(body) - body[0]] if flags & _PADDED else body
            self._header_block = body[5:] if flags & _PRIORITY else body
            self._stream_ends = bool(flags & _END_STREAM)
        else:
            self._header_block += body
        if not flags & _END_HEADERS:
            return
        if reason := _reason_for_failure(self._header_block, self._stream_ends):
            if self._unsent or not self._stream_ends:  # the rest of this stream would reach the next call
                self.close(RequestFailedError(reason))
            self.finish(RequestFailedError(reason))
        elif self._stream_ends:
            self.finish()


def _frame(kind: int, flags: int, stream: int, body: bytes) -> bytes:
    return _FRAME_HEAD.pack(len(body) << 8 | kind, flags, stream) + body


@lru_cache(maxsize=64)
def _reason_for_failure(header_block: bytes, is_last: bool) -> str:
    fields = {bytes(name): bytes(value) for name, value in hpack.Decoder().decode(header_block, raw=True)}
    if (status := fields.get(b":status", b"200")) != b"200":
        return f"HTTP {status.decode(errors='replace')} from a proxy"
    if is_last and (status := fields.get(b"grpc-status", b"missing")) != b"0":
        said = unquote(fields.get(b"grpc-message", b"")[:LONGEST_REASON])
        return f"gRPC status {status.decode(errors='replace')}: {said}"
    return ""
