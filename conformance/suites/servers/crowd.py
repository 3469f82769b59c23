"""crowd.py PORT COUNT: holds so many connections to Redis, and prints how many were served."""

import socket
import sys

port, count = map(int, sys.argv[1:])
clients = [socket.create_connection(("127.0.0.1", port)) for _ in range(count)]
for client in clients:
    client.sendall(b"INCR served\r\n")
print(len({reply for client in clients if (reply := client.recv(64)).startswith(b":")}))
