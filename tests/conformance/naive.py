"""Two drivers with the mistakes of a first attempt, which show that each scenario can fail.

stubborn   resends anything without `once`, sends no pings, and knows of no logs or standbys
hasty      resends nothing, times the whole call, keeps its connection after a timeout, takes one read
           for one small frame, and takes bodies for text
"""

import itertools
import json
import os
import socket
import sys
import time
from contextlib import suppress

import msgpack

IS_HASTY = sys.argv[1] == "hasty"
TIMEOUT_S, SILENCE_S = (int(os.environ[name]) / 1000 for name in ("QD_TIMEOUT_MS", "QD_SILENCE_MS"))
HOST, PORT = os.environ["QD_URL"].removeprefix("qd://").split(",")[0].split(":")
connection = None
leases, tags = {}, itertools.count()


class Refused(Exception):
    pass


def exchange(op, args, allowed_s):
    deadline = time.monotonic() + allowed_s
    connection.settimeout(allowed_s)
    request = msgpack.packb([next(tags), op, args])
    connection.sendall(len(request).to_bytes(4, "big") + request)
    reply = connection.recv(1 << 16)
    if IS_HASTY and 0 < len(reply) < 4:
        raise Refused("short_read")
    while len(reply) < 4 + int.from_bytes(reply[:4], "big"):
        if time.monotonic() > deadline:
            raise TimeoutError
        if not (more := connection.recv(1 << 16)):
            raise ConnectionResetError
        reply += more
    _, error, result = msgpack.unpackb(reply[4 : 4 + int.from_bytes(reply[:4], "big")])
    if error:
        raise Refused(error["code"])
    return result


def try_once(op, args, allowed_s):
    global connection
    if connection is None:
        connection = socket.create_connection((HOST, PORT))
        exchange("hello", {"version": 1, "token": os.environ["QD_TOKEN"]}, allowed_s)
    return exchange(op, args, allowed_s)


def call(op, **args):
    global connection
    if IS_HASTY:
        with suppress(OSError):
            return try_once(op, args, min(TIMEOUT_S, SILENCE_S))
        raise Refused("outcome_unknown")
    deadline = time.monotonic() + TIMEOUT_S
    while time.monotonic() < deadline:
        with suppress(OSError):
            return try_once(op, args, TIMEOUT_S + args.get("wait_ms", 0) / 1000)
        connection = None
        time.sleep(0.05)
    raise Refused("unreachable")


def carry_out(op, **args):
    if op == "put":
        body = bytes.fromhex(args["body"])
        is_text = IS_HASTY and len(body) < 1000
        reply = call(op, queue=args["queue"], body=body.decode(errors="replace") if is_text else body)
        return {"id": reply["ids"][0]}
    if op == "ack":
        call(op, lease=leases[args["id"]], all=True)
        return {}
    reply = call(op, **args)
    for message in reply["messages"]:
        leases[message["id"]], body = reply.get("lease"), message["body"]
        return {"id": message["id"], "body": (body.encode() if isinstance(body, str) else body).hex()}
    return {}


for line in sys.stdin:
    try:
        answer = carry_out(**json.loads(line))
    except Refused as refusal:
        answer = {"error": str(refusal)}
    print(json.dumps(answer), flush=True)
