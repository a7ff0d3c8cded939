"""Proxies from the environment, read as curl reads them."""

import os

from aioresilient._http.address import Origin
from aioresilient._model.urls import origin_of, scheme_of
from aioresilient.errors import AccessDeniedError


def proxy_for(origin: Origin) -> str | None:
    """The URL of the proxy through which `origin` is reached, if any."""
    proxy = _setting("https_proxy" if origin.secure else "http_proxy") or _setting("all_proxy")
    exempt = _setting("no_proxy").lower().replace(",", " ").split() if proxy else ()
    if not proxy or any(_covers(rule, origin) for rule in exempt):
        return None
    return proxy if scheme_of(proxy) else f"http://{proxy}"


def refused_by_proxy(origin: Origin, status: int) -> AccessDeniedError:
    variable = "HTTPS_PROXY" if origin.secure else "HTTP_PROXY"
    if status == 407:
        return AccessDeniedError(
            f"the proxy asks for a valid login; put user:password@ before its host in {variable} "
            "or ALL_PROXY"
        )
    return AccessDeniedError(
        f"the proxy refuses to connect to {origin.key} (HTTP {status}); "
        "have that host allowed, or add it to NO_PROXY"
    )


def unusable_proxy(proxy: str) -> AccessDeniedError:
    return AccessDeniedError(
        f"the {origin_of(proxy).partition(':')[0]:.20} proxy in HTTPS_PROXY, HTTP_PROXY or "
        "ALL_PROXY cannot be used; write http://, https:// or socks5:// and then host:port"
    )


def _setting(name: str) -> str:
    return os.environ.get(name, os.environ.get(name.upper(), "")).strip()


def _covers(rule: str, origin: Origin) -> bool:
    if rule == "*":
        return True
    if "/" in rule and "://" not in rule:
        return _in_network(origin.host, rule)
    rule = rule.rpartition("://")[2].rstrip("/")
    if rule.count(":") == 1 or "]:" in rule:
        rule, _, port = rule.rpartition(":")
        if port != str(origin.port):
            return False
    return f".{origin.host.rstrip('.')}".endswith(f".{rule.strip('*.[]')}")


def _in_network(host: str, network: str) -> bool:
    from ipaddress import ip_address, ip_network

    try:
        return ip_address(host) in ip_network(network, strict=False)
    except ValueError:
        return False
