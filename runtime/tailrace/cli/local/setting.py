import msgspec

from tailrace.dev.ports import LOOPBACK


class Setting(msgspec.Struct, kw_only=True):
    """What `tailrace dev` tells each of its sessions."""

    manifest: str
    properties: dict[str, str]
    port: int
    scratch: str
    inputs: list[tuple[str, str]]  # a topic and a file
    encoding: str | None
    topics: list[str]
    partitions: int | None
    as_json: bool
    open_console: bool

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.port}"
