"""The client command for the suite. It forwards the scenario to the test process, to save starting the SDK."""

import os
import socket
import sys

port, server_url = sys.argv[1:]
with socket.create_connection(("127.0.0.1", int(port))) as connection:
    connection.sendall(f"{server_url}\n{os.environ.get('MCP_CONFORMANCE_CONTEXT', '{}')}\n".encode())
    connection.recv(1)
