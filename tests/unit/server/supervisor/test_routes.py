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


def test_every_file_of_the_console_is_served_and_may_load_nothing_from_elsewhere():
    async def scenario(client):
        for file in resources.files("tailrace.server").joinpath("console").iterdir():
            response = await client.get("/" if file.name == "index.html" else f"/console/{file.name}")
            assert await response.read() == file.read_bytes()
            assert response.headers["Content-Security-Policy"].startswith("default-src 'self';")

    with_client(scenario)
