"""Where a webhook may be sent. A client chooses the URL, and must not reach the server's own network with it."""

import asyncio
import ipaddress
import re
import socket
from collections.abc import Mapping
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cached_property

import httpx2

from stepwell.registry.project import Project
from stepwell.registry.sections import WebhookUrls
from stepwell.runs.errors import Invalid

Address = ipaddress.IPv4Address | ipaddress.IPv6Address
PORTS = {"http": 80, "https": 443}
HOST = re.compile(r"[a-z0-9_.:-]+")
NAT64 = ipaddress.ip_network("64:ff9b::/96")
CONNECT_SECONDS = 5


def check_webhook(project: Project, url: str) -> httpx2.URL:
    """Raises `Invalid` for all that can be told without a look-up. `Sender` checks what a name resolves to."""
    policy = project.webhooks.url
    if project.http.disable_webhooks:
        raise Invalid("webhook: webhooks are turned off (http.disable_webhooks)")
    if len(url) > policy.max_url_length:
        raise Invalid(f"webhook: the URL is longer than {policy.max_url_length} (webhooks.url.max_url_length)")
    target, host = _parse(url)
    if policy.require_https and target.scheme != "https":
        raise Invalid("webhook: the URL must use https (webhooks.url.require_https)")
    if policy.allowed_ports is not None and (target.port or PORTS[target.scheme]) not in policy.allowed_ports:
        raise Invalid("webhook: the port is not allowed (webhooks.url.allowed_ports)")
    domains = policy.allowed_domains
    if domains is not None and not any(fnmatchcase(host, domain.lower()) for domain in domains):
        raise Invalid("webhook: the host is not allowed (webhooks.url.allowed_domains)")
    if address := _literal(host):
        check_address(policy, address)
    return target


def check_address(policy: WebhookUrls, address: Address) -> None:
    if isinstance(address, ipaddress.IPv6Address):
        translated = ipaddress.IPv4Address(address.packed[-4:]) if address in NAT64 else None
        address = address.ipv4_mapped or address.sixtofour or translated or address
    if address.is_loopback or address.is_unspecified:
        if policy.disable_loopback:
            raise Invalid("webhook: the host is a loopback address (webhooks.url.disable_loopback)")
    elif address.is_link_local or address.is_multicast or address.is_reserved:
        raise Invalid("webhook: the host is a link-local, multicast or reserved address")
    elif policy.disable_private_ips and (not address.is_global or getattr(address, "is_site_local", False)):
        raise Invalid("webhook: the host is a private address (webhooks.url.disable_private_ips)")


class Sender:
    """Connects to the very address that it checked. It follows no redirect, keeps no cookie and reads no reply."""

    def __init__(self, project: Project) -> None:
        self._project = project

    @cached_property
    def _transport(self) -> httpx2.AsyncHTTPTransport:
        # A pool would know a connection by its address, and lend one that was verified for another name.
        return httpx2.AsyncHTTPTransport(limits=httpx2.Limits(max_keepalive_connections=0))

    async def post(self, url: str, body: bytes, headers: Mapping[str, str]) -> int:
        """The reply's status."""
        target = check_webhook(self._project, url)
        found = await asyncio.get_running_loop().getaddrinfo(target.raw_host, None, type=socket.SOCK_STREAM)
        addresses = list(dict.fromkeys(ipaddress.ip_address(entry[4][0]) for entry in found))
        for address in addresses:
            check_address(self._project.webhooks.url, address)
        for address in addresses[:-1]:
            with suppress(httpx2.ConnectError, httpx2.ConnectTimeout):
                return await self._post_to(address, target, body, headers)
        return await self._post_to(addresses[-1], target, body, headers)

    async def _post_to(self, address: Address, target: httpx2.URL, body: bytes, headers: Mapping[str, str]) -> int:
        sent = httpx2.Headers({"content-type": "application/json", "user-agent": "stepwell"})
        for more in (self._project.webhooks.headers, headers, {"host": target.netloc.decode()}):
            sent.update(more)
        options = {"sni_hostname": target.raw_host.decode(), "timeout": {"connect": CONNECT_SECONDS}}
        pinned = target.copy_with(host=str(address))
        request = httpx2.Request("POST", pinned, headers=sent, content=body, extensions=options)
        response = await self._transport.handle_async_request(request)
        await response.aclose()
        return response.status_code


def _parse(url: str) -> tuple[httpx2.URL, str]:
    try:
        target = httpx2.URL(url)
        host = target.raw_host.decode("ascii").lower().removesuffix(".")
    except httpx2.InvalidURL, ValueError:
        raise Invalid("webhook: not a valid URL") from None
    if target.scheme not in PORTS or not HOST.fullmatch(host) or not (target.port is None or 0 < target.port < 2**16):
        raise Invalid("webhook: must be a whole http or https URL")
    if target.userinfo:
        raise Invalid("webhook: the URL is shown with the run, so it may not hold a password. Use webhooks.headers.")
    return target, host


def _literal(host: str) -> Address | None:
    """Resolvers also take IPv4 in forms such as `127.1` and `0x7f000001`."""
    if host == "localhost" or host.endswith(".localhost"):
        return ipaddress.ip_address("127.0.0.1")
    try:
        return ipaddress.ip_address(host if ":" in host else socket.inet_aton(host))
    except OSError, ValueError:
        return None
