"""HTTP connections that verify TLS and honour the usual proxy variables."""

import ssl
from pathlib import Path
from urllib.parse import unquote
from urllib.request import getproxies, proxy_bypass

import urllib3


def like_curl(context: ssl.SSLContext) -> ssl.SSLContext:
    """From Python 3.13, a home-made CA is refused for want of extensions that curl, gRPC and S3 do without."""
    context.verify_flags &= ~ssl.VERIFY_X509_STRICT
    return context


def trusting(ca_cert: Path | None = None) -> ssl.SSLContext:
    """With no file, it trusts the system's CAs."""
    return like_curl(ssl.create_default_context(cafile=ca_cert))


def proxy_for(url: str) -> str | None:
    parts = urllib3.util.parse_url(url)
    proxy = getproxies().get(parts.scheme or "http")
    if not proxy or parts.host in ("127.0.0.1", "localhost", "[::1]") or proxy_bypass(parts.netloc or ""):
        return None
    return proxy


def pool_for(url: str, tls: ssl.SSLContext | None = None, connections: int = 1) -> urllib3.PoolManager:
    if not (proxy := proxy_for(url)):
        return urllib3.PoolManager(ssl_context=tls, maxsize=connections)
    login = urllib3.make_headers(proxy_basic_auth=unquote(urllib3.util.parse_url(proxy).auth or "") or None)
    return urllib3.ProxyManager(proxy, proxy_headers=login, ssl_context=tls, maxsize=connections)
