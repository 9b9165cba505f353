import asyncio
from importlib import resources

from aiohttp.test_utils import TestClient, TestServer

from tailrace.errors import ConfigError
from tailrace.server.protocol.queries import PARAMETERS
from tailrace.server.supervisor.http.routes import make_application
from tailrace.server.supervisor.pod import Pod


def with_client(scenario):
    async def run():
        pod = Pod(ConfigError("no workers are needed here"), [], application_id="app", patient=True)
        async with TestClient(TestServer(make_application(pod))) as client:
            await scenario(client)

    asyncio.run(run())


def test_the_openapi_document_has_every_public_route_and_parameter():
    async def scenario(client):
        document = await (await client.get("/openapi.json")).json()
        served = {(route.resource.canonical, route.method.lower()) for route in client.app.router.routes()}
        unlisted = ("/console", "/openapi.json", "/peer/")
        public = {
            (path, verb) for path, verb in served if verb != "head" and path != "/" and not path.startswith(unlisted)
        }
        assert {(path, verb) for path, verbs in document["paths"].items() for verb in verbs} == public
        assert document["components"]["parameters"].keys() == {"store", *PARAMETERS}

    with_client(scenario)


def test_the_query_token_opens_the_stores_and_no_other_guarded_route(monkeypatch, tmp_path):
    for name, token in (("TAILRACE_TOKEN_FILE", "admin"), ("TAILRACE_QUERY_TOKEN_FILE", "reader")):
        (tmp_path / token).write_text(f"{token}\r\n", "utf-8-sig")
        monkeypatch.setenv(name, str(tmp_path / token))
    monkeypatch.setattr("tailrace.server.supervisor.http.query_routing.PATIENCE_SECONDS", 0)

    async def scenario(client):
        async def verdict(route, **headers):
            path = route.resource.canonical.format(store="s", key="k")
            response = await client.request(route.method, path, headers={"Host": "app-queries", **headers})
            return (await response.json())["reason"] if response.status in (401, 403) else "allowed"

        routes = [route for route in client.app.router.routes() if route.method != "HEAD"]
        guarded = [route for route in routes if await verdict(route) == "TokenRequired"]
        verdicts = {route.resource.canonical: await verdict(route, Authorization="Bearer reader") for route in guarded}
        for path in ("/stores", "/stores/{store}/keys", "/stores/{store}/keys/{key}"):
            assert verdicts.pop(path) == "allowed"
        assert verdicts.keys() >= {"/admin/skip", "/admin/pause", "/admin/resume", "/admin/rebuild", "/peer/read"}
        assert set(verdicts.values()) == {"ReadOnlyToken"}

        (tmp_path / "reader").unlink()
        assert {await verdict(route, Authorization="Bearer reader") for route in guarded} == {"WrongToken"}

    with_client(scenario)


def test_every_file_of_the_console_is_served_and_may_load_nothing_from_elsewhere():
    async def scenario(client):
        for file in resources.files("tailrace.server").joinpath("console").iterdir():
            response = await client.get("/" if file.name == "index.html" else f"/console/{file.name}")
            assert await response.read() == file.read_bytes()
            assert response.headers["Content-Security-Policy"].startswith("default-src 'self';")

    with_client(scenario)
