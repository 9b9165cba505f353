"""Requests to the app's other pods, at the addresses that the plan gives."""

from http import HTTPStatus

import aiohttp

from tailrace.server.protocol.refusals import Refused, unavailable
from tailrace.server.supervisor.http.access import Access

_LARGEST_BODY = 64 << 20


class Peers:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, limit_per_host=64), cookie_jar=aiohttp.DummyCookieJar()
        )

    async def close(self) -> None:
        await self._session.close()

    async def request(self, endpoint: str, path: str, body: bytes | None = None, *, timeout: float) -> bytes:
        """GET the path, or POST `body` to it with the app's token."""
        token = None if body is None else self._access.token()
        try:
            async with self._session.request(
                "GET" if body is None else "POST",
                f"http://{endpoint}{path}",
                data=body,
                headers={} if token is None else {"Authorization": f"Bearer {token}"},
                allow_redirects=False,
                timeout=aiohttp.ClientTimeout(total=timeout),
            ) as response:
                if response.content_length is None or response.content_length > _LARGEST_BODY:
                    raise unavailable(f"What answers at {endpoint} is not a pod of this app.")
                status, answer = response.status, await response.read()
        except (aiohttp.ClientError, TimeoutError):
            raise unavailable(f"The pod at {endpoint} does not answer.") from None
        if status == HTTPStatus.OK:
            return answer
        refused = Refused.from_response(status, answer)
        if status in (HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN):
            raise unavailable(f"The pod at {endpoint} refuses this one: give all pods the same TAILRACE_TOKEN_FILE.")
        if refused.reason == "UnexpectedResponse":
            advice = "If it is a service with an Application in it, give that listen=, and no application.server."
            raise unavailable(f"What answers at {endpoint} is not Tailrace's server. {advice}")
        if refused.reason == "UnknownRoute":
            raise unavailable(f"The pod at {endpoint} runs an earlier release, which cannot answer this.")
        if status == HTTPStatus.NOT_FOUND:
            # It runs another topology, or the address has passed to another app. Neither says that a key is absent.
            raise unavailable(f"The pod at {endpoint} does not hold this store.")
        raise refused
