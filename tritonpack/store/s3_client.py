"""One botocore client, set up for any S3-like store."""

import os
import random
import time
from datetime import datetime
from email.utils import parsedate_to_datetime
from functools import cache
from pathlib import Path
from tempfile import NamedTemporaryFile
from typing import Any

import botocore.session
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError
from botocore.httpsession import get_cert_path
from botocore.loaders import Loader, create_loader
from botocore.parsers import ResponseParserError
from botocore.utils import parse_timestamp

from tritonpack.errors import UsageError
from tritonpack.files import MAX_RECORD_BYTES, require_within
from tritonpack.paths import is_file
from tritonpack.store.address import Address, check_endpoint
from tritonpack.store.parallel import WORKERS
from tritonpack.store.s3_errors import StoreError, explain

Reply = dict[str, Any]

_ATTEMPTS = 4
_FAILURES = (BotoCoreError, ClientError, ResponseParserError, RuntimeError)
"""botocore raises RuntimeError for keys whose stated lifetime is over."""
_SECONDS_TO_READ, _SECONDS_TO_WRITE = 20, 120
"""Of silence. A store may copy or assemble gigabytes before it answers a write."""


class S3Client:
    def __init__(self, address: Address, ca_cert: Path | None) -> None:
        if ca_cert and not is_file(ca_cert):
            raise UsageError("there is no such file", where=ca_cert, fix="name the CA's PEM file")
        self._session = botocore.session.get_session()
        self._session.register_component("data_loader", _service_models())
        self._session.get_component("response_parser_factory").set_parser_defaults(timestamp_parser=_moment)
        if address.keys:
            self._session.set_credentials(*address.keys)
        try:
            self._client = self._create(address, ca_cert)
        except _FAILURES as error:
            raise explain(error, "", f"s3://{address.key}", "the store") from None
        except ValueError:
            fix = "set AWS_ENDPOINT_URL to https://host or http://host:port"
            raise UsageError("the endpoint is not the URL of a server", fix=fix) from None
        self.endpoint_url = check_endpoint(self._client.meta.endpoint_url)
        self.region: str = self._client.meta.region_name
        self._client.meta.events.register("before-sign.s3", _adjust_request)

    def _create(self, address: Address, ca_cert: Path | None) -> Any:
        options: Any = {"payload_signing_enabled": False}
        if address.virtual_hosts:
            options["addressing_style"] = "virtual"
        attempts = self._session.get_config_variable("max_attempts") or _ATTEMPTS
        config = Config(
            s3=options,
            retries={"mode": "standard", "total_max_attempts": attempts},
            connect_timeout=10,
            read_timeout=_SECONDS_TO_WRITE,
            max_pool_connections=WORKERS**2,
            parameter_validation=False,
            # botocore's own checksums travel as a trailer of a chunked body, which many stores refuse.
            request_checksum_calculation="when_required",
            response_checksum_validation="when_required",
        )
        region = self._session.get_config_variable("region") or os.environ.get("AWS_REGION") or "us-east-1"
        verify = self._bundle_with(ca_cert) if ca_cert else None
        return self._session.create_client(
            "s3", region, endpoint_url=address.endpoint_url, verify=verify, config=config
        )

    def _bundle_with(self, ca_cert: Path) -> str:
        """A target's CA may be for its Triton alone, so the usual ones stay trusted."""
        usual = Path(self._session.get_config_variable("ca_bundle") or str(get_cert_path(True)))
        self._bundle = NamedTemporaryFile(suffix=".pem")  # noqa: SIM115  (lives as long as the client)
        self._bundle.write(ca_cert.read_bytes() + b"\n" + usual.read_bytes())
        self._bundle.flush()
        return self._bundle.name

    @property
    def credentials(self) -> Any:
        try:
            found = self._session.get_credentials()
            return found.get_frozen_credentials() if found else None
        except _FAILURES as error:
            raise explain(error, "", self.endpoint_url, self.endpoint_url) from None

    def call(self, operation: str, key: str, **parameters: Any) -> Reply:
        """`key` is a bucket, or a bucket and a path. A body in the reply is read, and retried if cut."""
        bucket, _, path = key.partition("/")
        parameters |= {"Bucket": bucket} | ({"Key": path} if path else {})
        attempts = _ATTEMPTS
        while True:
            reply = None
            try:
                reply = getattr(self._client, operation)(**parameters)
                if "Body" not in reply:
                    return dict(reply)
                require_within(MAX_RECORD_BYTES, reply.get("ContentLength", 0), f"s3://{key}")
                return dict(reply, Body=reply["Body"].read())
            except _FAILURES as error:
                failure = explain(error, operation, f"s3://{key}", self.endpoint_url)
                attempts -= 1
                # botocore retries neither: AWS throttles with a 503.
                is_busy = failure.status == 429 or failure.code == "ConditionalRequestConflict"
                if not (attempts and (reply or is_busy or _was_damaged(failure))):
                    raise failure from None
                if is_busy:
                    time.sleep(random.uniform(0.5, 1) * 2 ** (_ATTEMPTS - attempts - 1))


@cache
def _service_models() -> Loader:
    """Parsing botocore's description of S3 is most of what a client costs, so all share one."""
    return create_loader()


def _moment(text: str) -> datetime:
    """Listings have ISO dates, and headers HTTP's. botocore's parser takes two thirds of a listing's time."""
    try:
        return datetime.fromisoformat(text)
    except ValueError:
        return parse_timestamp(text)


def clock(reply: Reply) -> float:
    """The store's time when it answered, in whole seconds."""
    return parsedate_to_datetime(reply["ResponseMetadata"]["HTTPHeaders"]["date"]).timestamp()


def _was_damaged(failure: StoreError) -> bool:
    return failure.code in ("BadDigest", "XAmzContentChecksumMismatch")


def _adjust_request(request: Any, **_: object) -> None:
    if request.method in ("GET", "HEAD"):
        request.context["read_timeout"] = _SECONDS_TO_READ
    # `Expect: 100-continue` costs a round trip for every object.
    del request.headers["Expect"]
    if "If-Match" in request.headers or "If-None-Match" in request.headers:
        # MinIO drops the connection unannounced after it has refused a condition.
        request.headers["Connection"] = "close"
