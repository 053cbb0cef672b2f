"""Multipart uploads that mix sent and copied parts, and that carry on where a killed one stopped."""

import hashlib
import zlib
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from tritonpack.store.backend import Info, Transfer, Upload
from tritonpack.store.parts import part_ranges
from tritonpack.store.s3_client import Reply, S3Client, clock
from tritonpack.store.s3_errors import StoreError

DIGEST_METADATA = "tritonpack-blake3"


def checksum(content: bytes, crc32: bool) -> dict[str, str]:
    """The parameter by which the store verifies what it receives."""
    if crc32:
        return {"ChecksumCRC32": b64encode(zlib.crc32(content).to_bytes(4)).decode()}
    return {"ContentMD5": b64encode(_md5(content)).decode()}


def open_uploads(client: S3Client, key: str) -> list[str]:
    """Ids of unfinished uploads; none where the store or the keys do not allow asking."""
    bucket, _, path = key.partition("/")
    try:
        uploads = client.call("list_multipart_uploads", bucket, Prefix=path).get("Uploads", [])
    except StoreError as error:
        if error.status == 403 or error.is_unsupported:
            return []
        raise
    return [upload["UploadId"] for upload in uploads if upload["Key"] == path]


class Multipart:
    def __init__(self, client: S3Client, key: str, transfer: Transfer, *, crc32: bool) -> None:
        self._call = partial(client.call, key=key)
        self._client, self._key, self._transfer = client, key, transfer
        # MinIO gives copied parts no CRC32, and then refuses to complete an upload that promised them.
        self._crc32 = crc32 and transfer.bytes_to_send == transfer.size
        self._already_sent: dict[int, str] = {}
        self._parts: dict[int, dict[str, Any]] = {}

    def begin(self, resume: bool) -> Upload:
        self._id = (self._find_earlier() if resume else None) or self._create()
        kinds: dict[bool, list[Callable[[], int]]] = {True: [], False: []}
        for number, (offset, length) in enumerate(part_ranges(self._transfer.size), start=1):
            is_copy = self._transfer.copy_source(offset) is not None
            kinds[is_copy].append(partial(self._add, number, offset, length))
        # Spread evenly, so that the link and the store's copying are busy at the same time.
        spread = [(place / len(steps), step) for steps in kinds.values() for place, step in enumerate(steps)]
        return Upload([step for _, step in sorted(spread, key=lambda pair: pair[0])], self._finish)

    def _create(self) -> str:
        options = {"ChecksumAlgorithm": "CRC32"} if self._crc32 else {}
        metadata = {DIGEST_METADATA: self._transfer.digest}
        return str(self._call("create_multipart_upload", Metadata=metadata, **options)["UploadId"])

    def _find_earlier(self) -> str | None:
        for upload_id in open_uploads(self._client, self._key):
            pages = [self._call("list_parts", UploadId=upload_id)]
            while pages[-1].get("IsTruncated"):
                marker = pages[-1]["NextPartNumberMarker"]
                pages.append(self._call("list_parts", UploadId=upload_id, PartNumberMarker=marker))
            if bool(pages[0].get("ChecksumAlgorithm")) == self._crc32:
                parts = [part for page in pages for part in page.get("Parts", [])]
                self._already_sent = {part["PartNumber"]: part["ETag"] for part in parts}
                return upload_id
        return None

    def _add(self, number: int, offset: int, length: int) -> int:
        part = self._copy(number, offset, length) or self._send(number, self._transfer.read(offset, length))
        self._parts[number] = {"PartNumber": number, **part}
        return length

    def _copy(self, number: int, offset: int, length: int) -> Reply | None:
        """None where the part has no source in the store, or the store cannot copy parts (GCS)."""
        if not (source := self._transfer.copy_source(offset)):
            return None
        key, start = source
        whole = length == self._transfer.size and self._transfer.whole
        span = {} if whole else {"CopySourceRange": f"bytes={start}-{start + length - 1}"}
        try:
            reply = self._call(
                "upload_part_copy", UploadId=self._id, PartNumber=number, CopySource=key, **span
            )
        except StoreError as error:
            if error.is_unsupported:
                return None
            raise
        tag = reply.get("CopyPartResult", {}).get("ETag")
        return {"ETag": tag} if tag else None

    def _send(self, number: int, content: bytes) -> Reply:
        proof = checksum(content, self._crc32)
        tag = self._already_sent.get(number)
        if not tag or tag.strip('"') != _md5(content).hex():
            tag = self._call("upload_part", UploadId=self._id, PartNumber=number, Body=content, **proof)[
                "ETag"
            ]
        return {"ETag": tag, **(proof if self._crc32 else {})}

    def _finish(self) -> Info:
        parts = {"Parts": [part for _, part in sorted(self._parts.items())]}
        try:
            reply = self._call("complete_multipart_upload", UploadId=self._id, MultipartUpload=parts)
        except StoreError as error:
            reply = self._completed_after_all(error)
        # The Date of a slow completion is that of its first byte, which can be earlier than the stamp.
        stamp = self._call("head_object")["LastModified"].timestamp()
        return Info(self._transfer.size, reply["ETag"], max(int(stamp), clock(reply)))

    def _completed_after_all(self, error: StoreError) -> Reply:
        """A retry finds no upload if the first request worked and only its answer was lost."""
        if error.code == "NoSuchUpload":
            with suppress(StoreError):
                reply = self._call("head_object")
                if claimed_digest(reply) == self._transfer.digest:
                    return reply
        raise error


def claimed_digest(reply: Reply) -> str | None:
    return {name.lower(): str(value) for name, value in reply.get("Metadata", {}).items()}.get(
        DIGEST_METADATA
    )


def _md5(content: bytes) -> bytes:
    return hashlib.md5(content, usedforsecurity=False).digest()
