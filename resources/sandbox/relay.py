"""Relays bytes between two asyncio connections."""

import asyncio
from contextlib import suppress
from urllib.parse import SplitResult

EGRESS_PROXY_SOCKET = "/gate/socket"
HEADER_TERMINATOR = b"\r\n\r\n"

Connection = tuple[asyncio.StreamReader, asyncio.StreamWriter]


async def connect_to_proxy(proxy_url: SplitResult) -> Connection:
    is_tls = proxy_url.scheme == "https"
    port = proxy_url.port or (443 if is_tls else 80)
    return await asyncio.open_connection(proxy_url.hostname, port, ssl=is_tls)


async def relay_connections(client_connection: Connection, upstream_connection: Connection) -> None:
    await asyncio.gather(
        _copy_stream(client_connection[0], upstream_connection[1]),
        _copy_stream(upstream_connection[0], client_connection[1]),
    )


async def _copy_stream(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while chunk := await reader.read(65536):
            writer.write(chunk)
            await writer.drain()
    writer.close()
