"""An S3-like server as a store."""

import re
from collections.abc import Callable, Sequence
from itertools import batched
from pathlib import Path
from typing import Any, Literal

from tritonpack.store.address import Address
from tritonpack.store.backend import Abilities, Backend, Fetched, Info, Transfer, Upload
from tritonpack.store.s3_client import Reply, S3Client, clock
from tritonpack.store.s3_errors import StoreError
from tritonpack.store.s3_upload import DIGEST_METADATA, Multipart, checksum, claimed_digest, open_uploads

_AWS = re.compile(r"https://s3[.-]([a-z0-9-]+\.)*amazonaws\.com(\.cn)?:443")
_KEYS_PER_DELETE = 1000


class S3Backend(Backend):
    def __init__(self, address: Address, ca_cert: Path | None = None) -> None:
        self._client = S3Client(address, ca_cert)
        self._call = self._client.call

    def describe(self, key: str) -> str:
        return f"s3://{key}"

    def triton_address(self, key: str) -> str:
        url = self._client.endpoint_url
        return f"s3://{key}" if _AWS.fullmatch(url) else f"s3://{url.removeprefix('http://')}/{key}"

    def triton_environment(self) -> dict[str, str]:
        environment = {"AWS_DEFAULT_REGION": self._client.region}
        if found := self._client.credentials:
            environment |= {
                "AWS_ACCESS_KEY_ID": found.access_key,
                "AWS_SECRET_ACCESS_KEY": found.secret_key,
                "AWS_SESSION_TOKEN": found.token or "",
                "AWS_EC2_METADATA_DISABLED": "true",
            }
        return environment

    def shares_server(self, other: Backend) -> bool:
        return isinstance(other, S3Backend) and self._account() == other._account()

    def _account(self) -> tuple[str, object]:
        url = self._client.endpoint_url
        return "aws" if _AWS.fullmatch(url) else url, self._client.credentials

    def probe(self, scratch_key: str) -> Abilities:
        right, wrong = checksum(b"probe", crc32=True), checksum(b"other", crc32=True)
        crc32 = self._accepts(scratch_key, **right) and not self._accepts(scratch_key, **wrong)
        conditional = self._probe_conditions(scratch_key)
        self.delete([scratch_key])
        return Abilities(conditional_writes=conditional, checksum="crc32" if crc32 else "md5")

    def _probe_conditions(self, key: str) -> Literal["quoted", "unquoted", "none"]:
        tag = self.write(key, b"probe").tag
        if self._accepts(key, IfNoneMatch="*") or self._accepts(key, IfMatch=f'"{"0" * 32}"'):
            return "none"
        if self._accepts(key, IfMatch=tag):
            return "quoted"
        return "unquoted" if self._accepts(key, IfMatch=tag.strip('"')) else "none"

    def _accepts(self, key: str, **parameters: Any) -> bool:
        return self._unless(_is_refusal, "put_object", key, Body=b"probe", **parameters) is not None

    def _unless(
        self, expected: Callable[[StoreError], bool], operation: str, key: str, **parameters: Any
    ) -> Reply | None:
        try:
            return self._call(operation, key, **parameters)
        except StoreError as error:
            if expected(error):
                return None
            raise

    def now(self, key: str) -> float:
        bucket, _, path = key.partition("/")
        return clock(self._call("list_objects_v2", bucket, Prefix=path, MaxKeys=1))

    def scan(self, prefix: str) -> dict[str, Info]:
        bucket, _, path = prefix.partition("/")
        found, position = {}, dict[str, str]()
        while True:
            page = self._call("list_objects_v2", bucket, Prefix=path, **position)
            for item in page.get("Contents", []):
                stamp = int(item["LastModified"].timestamp())
                found[item["Key"].removeprefix(path)] = Info(item["Size"], item["ETag"], stamp)
            if not page.get("IsTruncated"):
                return found
            position = {"ContinuationToken": page["NextContinuationToken"]}

    def stat(self, key: str) -> Info | None:
        reply = self._head(key)
        return (
            Info(reply["ContentLength"], reply["ETag"], reply["LastModified"].timestamp()) if reply else None
        )

    def claimed_digest(self, key: str) -> str | None:
        return claimed_digest(self._head(key) or {})

    def _head(self, key: str) -> Reply | None:
        return self._unless(lambda error: error.status == 404, "head_object", key)

    def fetch(self, key: str) -> Fetched | None:
        if not (reply := self._unless(lambda error: error.code == "NoSuchKey", "get_object", key)):
            return None
        if not {"ETag", "LastModified"} <= reply.keys():
            problem = f"{self._client.endpoint_url} does not answer like an S3 server"
            raise StoreError(problem, where=self.describe(key), fix="use the port of the S3 API")
        return Fetched(reply["Body"], reply["ETag"], clock(reply) - reply["LastModified"].timestamp())

    def read(self, key: str, offset: int, length: int) -> bytes:
        span = f"bytes={offset}-{offset + length - 1}"
        return bytes(self._call("get_object", key, Range=span)["Body"]) if length else b""

    def write(self, key: str, content: bytes, **parameters: Any) -> Info:
        proof = checksum(content, self.abilities.checksum == "crc32")
        reply = self._call("put_object", key, Body=content, **proof, **parameters)
        return Info(len(content), reply["ETag"], clock(reply))

    def write_if(self, key: str, content: bytes, tag: str | None) -> Info | None:
        style = self.abilities.conditional_writes
        condition = (
            {"IfMatch": tag.strip('"') if style == "unquoted" else tag} if tag else {"IfNoneMatch": "*"}
        )
        try:
            return self.write(key, content, **({} if style == "none" else condition))
        except StoreError as error:
            if error.status not in (409, 412) and error.code != "NoSuchKey":
                raise
        # A retried request is refused if its first attempt won.
        found = self.fetch(key)
        return self.stat(key) if found and found.content == content else None

    def put(self, key: str, transfer: Transfer) -> Info:
        metadata = {DIGEST_METADATA: transfer.digest}
        if not transfer.whole:
            return self.write(key, transfer.read(0, transfer.size), Metadata=metadata)
        reply = self._call(
            "copy_object", key, CopySource=transfer.whole, Metadata=metadata, MetadataDirective="REPLACE"
        )
        result = reply["CopyObjectResult"]
        return Info(transfer.size, result["ETag"], max(clock(reply), int(result["LastModified"].timestamp())))

    def begin(self, key: str, transfer: Transfer, *, resume: bool = False) -> Upload:
        return Multipart(self._client, key, transfer, crc32=self.abilities.checksum == "crc32").begin(resume)

    def abandon(self, key: str) -> None:
        for upload_id in open_uploads(self._client, key):
            self._unless(
                lambda error: error.status in (403, 404), "abort_multipart_upload", key, UploadId=upload_id
            )

    def delete(self, keys: Sequence[str]) -> None:
        for batch in batched(keys, _KEYS_PER_DELETE):
            if len(batch) == 1 or not self._delete_together(batch):
                for key in batch:
                    self._unless(lambda error: error.code == "NoSuchKey", "delete_object", key)

    def _delete_together(self, keys: Sequence[str]) -> bool:
        """Older stores demand an MD5 here, which botocore no longer sends."""
        request = {"Objects": [{"Key": key.partition("/")[2]} for key in keys], "Quiet": True}
        bucket = keys[0].partition("/")[0]
        reply = self._unless(lambda error: error.is_unsupported, "delete_objects", bucket, Delete=request)
        return reply is not None and not reply.get("Errors")


def _is_refusal(error: StoreError) -> bool:
    return error.is_unsupported or error.status == 412
