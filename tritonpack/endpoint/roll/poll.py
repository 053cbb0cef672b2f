"""Servers in poll mode find a release by themselves."""

from contextlib import suppress

from tritonpack.endpoint.failures import EndpointError
from tritonpack.endpoint.http_client import HttpClient
from tritonpack.endpoint.roll.load import is_in_explicit_mode
from tritonpack.endpoint.roll.way import Way


class Poll(Way):
    def check_replica(self, client: HttpClient) -> None:
        explicit = False
        with suppress(EndpointError):  # a gateway may well close that route to a server that polls
            explicit = is_in_explicit_mode(client)
        if explicit:
            problem = "this server is in explicit mode, so it never polls"
            raise client.failure("rejected", problem, fix='set  roll = "load"')
