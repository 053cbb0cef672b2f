"""HTTP/1.1: a request is bytes made beforehand, and a C parser reads the reply."""

import httptools

from tritonpack.endpoint.load.lane import LONGEST_REASON, Lane, RequestFailedError
from tritonpack.endpoint.load.orders import Route


class HttpLane(Lane):
    def __init__(self, route: Route) -> None:
        super().__init__(route)
        self._parser = httptools.HttpResponseParser(self)
        self._is_page = False
        self._start_of_body = b""

    def write(self, message: bytes) -> None:
        self._is_page, self._start_of_body = False, b""
        self.transport.write(message)

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade):
            self.close(RequestFailedError("the reply is not HTTP"))

    def on_header(self, name: bytes, value: bytes) -> None:
        if b"html" in value and name.lower() == b"content-type":
            self._is_page = True

    def on_body(self, body: bytes) -> None:
        self._start_of_body = self._start_of_body or body[:LONGEST_REASON]

    def on_message_complete(self) -> None:
        if (status := self._parser.get_status_code()) < 200:
            return
        self.reusable = self._parser.should_keep_alive()
        if status == 200 and not self._is_page:
            self.finish()
        else:
            said = "a proxy's HTML page" if self._is_page else self._start_of_body.decode(errors="replace")
            self.finish(RequestFailedError(f"HTTP {status}: {said}"))
