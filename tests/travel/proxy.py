"""A loopback TCP proxy that stalls, resets or answers 502 on demand."""

import asyncio
import socket
from contextlib import closing, contextmanager, suppress
from enum import Enum, auto

BAD_GATEWAY_RESPONSE = (
    b"HTTP/1.1 502 Bad Gateway\r\ncontent-type: text/html\r\nconnection: close\r\n\r\n"
    b"<html><body><h1>502 Bad Gateway</h1><hr>nginx</body></html>"
)


class Fault(Enum):
    STALL_REQUESTS = auto()
    """The connection stays open, and the server receives nothing."""
    STALL_RESPONSES = auto()
    """The connection stays open. The server completes each request, and the client receives nothing."""
    DROP_REQUESTS = auto()
    """The connection closes, and the server receives nothing."""
    DROP_RESPONSES = auto()
    """The server completes each request, and the client's connection closes."""
    BAD_GATEWAY = auto()


REQUEST_FAULTS = {Fault.STALL_REQUESTS, Fault.DROP_REQUESTS, Fault.BAD_GATEWAY}
RESPONSE_FAULTS = {Fault.STALL_RESPONSES, Fault.DROP_RESPONSES}


class Proxy:
    def __init__(self, loop, server_port):
        self.server_port = server_port
        self.lost_data = b""
        """The bytes that the current fault has discarded."""
        self._loop = loop
        self._fault = None
        self._broken_clients = set()
        self._clients = set()
        self._tasks = set()  # The event loop holds only weak references to tasks.
        listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        self._server = self._run(asyncio.start_server(self._handle_connection, sock=listener))

    @contextmanager
    def inject_fault(self, fault):
        """Apply `fault` to all connections. Afterwards, close those that have lost bytes."""
        self.lost_data = b""
        self._fault = fault
        try:
            yield
        finally:
            self._run(self._clear_fault())

    def switch_server(self, port):
        self.server_port = port
        self._run(self._close_clients(self._clients))

    def close(self):
        self._loop.call_soon_threadsafe(self._server.close)
        self._run(self._close_clients(self._clients))
        self._run(self._cancel_tasks())

    def _run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    async def _clear_fault(self):
        self._fault = None
        await self._close_clients(self._broken_clients)

    async def _close_clients(self, clients):
        for client in clients:
            client.close()

    async def _cancel_tasks(self):
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _handle_connection(self, client_reader, client):
        self._clients.add(client)
        self._tasks.add(asyncio.current_task())
        with suppress(ConnectionError):
            server_reader, server = await asyncio.open_connection("127.0.0.1", self.server_port)
            with closing(server):
                await asyncio.gather(
                    self._forward(client_reader, server, client, REQUEST_FAULTS),
                    self._forward(server_reader, client, client, RESPONSE_FAULTS),
                )
        client.close()
        self._clients.discard(client)
        self._broken_clients.discard(client)
        self._tasks.discard(asyncio.current_task())

    async def _forward(self, reader, writer, client, faults):
        with suppress(ConnectionError):
            while data := await reader.read(65536):
                if self._fault in faults:
                    self._break_connection(client)
                if client in self._broken_clients:
                    self.lost_data += data
                else:
                    writer.write(data)
        # On a broken connection, neither end learns that the other has closed it.
        if client not in self._broken_clients:
            writer.close()

    def _break_connection(self, client):
        self._broken_clients.add(client)
        if self._fault is Fault.BAD_GATEWAY:
            client.write(BAD_GATEWAY_RESPONSE)
        if self._fault not in (Fault.STALL_REQUESTS, Fault.STALL_RESPONSES):
            client.close()
