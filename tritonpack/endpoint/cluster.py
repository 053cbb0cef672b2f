"""A Kubernetes API server."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import httpx2
from lightkube import ApiError, Client, ConfigError, KubeConfig
from lightkube.config.client_adapter import verify_cluster
from lightkube.config.kubeconfig import SingleConfig

from tritonpack.errors import TritonpackError, UsageError
from tritonpack.paths import is_file
from tritonpack.web import like_curl, proxy_for

_FIXES = {
    401: "renew the credentials in the kubeconfig",
    403: "grant that right to this account",
    404: "check the name, the namespace and the context",
}


class ClusterUnreachableError(TritonpackError):
    """The API server does not answer, which may pass."""


class Cluster:
    def __init__(
        self, kubeconfig: Path | None = None, context: str | None = None, namespace: str | None = None
    ) -> None:
        files = (
            [kubeconfig]
            if kubeconfig
            else list(filter(None, os.environ.get("KUBECONFIG", "").split(os.pathsep)))
        )
        try:
            self._client = _connect(_load(files).get(context), namespace)
        except Exception as error:  # a YAML error would quote the file, which holds secrets
            reason = (
                error
                if isinstance(error, ConfigError)
                else f"it is not a valid kubeconfig ({type(error).__name__})"
            )
            fix = "set KUBECONFIG, or kubernetes.kubeconfig and kubernetes.context"
            raise UsageError(
                f"cannot use the Kubernetes settings: {reason}", where=" ".join(map(str, files)), fix=fix
            ) from None
        self.namespace: str = self._client.namespace

    @contextmanager
    def calling(self, where: str) -> Iterator[Client]:
        try:
            yield self._client
        except httpx2.HTTPStatusError as error:
            code = error.response.status_code
            said = error.status.message if isinstance(error, ApiError) else error.response.reason_phrase
            kind = ClusterUnreachableError if code >= 500 or code == 429 else TritonpackError
            raise kind(f"Kubernetes answered {code}: {said}", where=where, fix=_FIXES.get(code, "")) from None
        except (httpx2.HTTPError, ConfigError) as error:
            problem = f"the Kubernetes API cannot be reached: {error}"
            raise ClusterUnreachableError(problem, where=where, fix="check the kubeconfig's server") from None


def _connect(config: SingleConfig | None, namespace: str | None) -> Client:
    if config is None or config.user is None:
        raise ConfigError("it has no current context with a user")
    tls = like_curl(verify_cluster(config.cluster, config.user, config.abs_file))
    transport = httpx2.HTTPTransport(verify=tls, proxy=proxy_for(config.cluster.server))
    return Client(config, namespace=namespace, transport=transport)


def _load(files: list[Path] | list[str]) -> KubeConfig:
    """lightkube would prefer a pod's own service account to KUBECONFIG, and so reach the CI's own cluster."""
    if not files:
        return KubeConfig.from_env()
    present = [KubeConfig.from_file(file) for file in files if is_file(Path(file).expanduser())]
    merged = present[0] if present else KubeConfig.from_file(files[0])
    for other in present[1:]:
        merged.current_context = merged.current_context or other.current_context
        for table in ("clusters", "contexts", "users"):
            setattr(merged, table, getattr(other, table) | getattr(merged, table))
    return merged
