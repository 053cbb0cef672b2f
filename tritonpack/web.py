"""HTTP connections that verify TLS and honour the usual proxy variables."""

import ssl
from urllib.parse import unquote
from urllib.request import getproxies, proxy_bypass

import urllib3


def pool_for(url: str, tls: ssl.SSLContext | None = None, connections: int = 1) -> urllib3.PoolManager:
    parts = urllib3.util.parse_url(url)
    proxy = getproxies().get(parts.scheme or "http")
    if not proxy or parts.host in ("127.0.0.1", "localhost", "[::1]") or proxy_bypass(parts.netloc or ""):
        return urllib3.PoolManager(ssl_context=tls, maxsize=connections)
    login = urllib3.make_headers(proxy_basic_auth=unquote(urllib3.util.parse_url(proxy).auth or "") or None)
    return urllib3.ProxyManager(proxy, proxy_headers=login, ssl_context=tls, maxsize=connections)
