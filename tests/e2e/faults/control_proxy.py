"""A gRPC proxy on loopback that mistreats the messages between a coordinator and its callers.

It prints its address, and then a line for each fault that it commits.
"""

import argparse
import random
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import grpc

LONGEST_DELAY = 0.2


def say(line: str) -> None:
    sys.stdout.write(line + "\n")
    sys.stdout.flush()


class Proxy(grpc.GenericRpcHandler):
    def __init__(self, flags: argparse.Namespace) -> None:
        self._flags = flags
        self._random = random.Random(flags.seed)
        self._channel = grpc.insecure_channel(flags.target, [("grpc.enable_http_proxy", 0)])
        self._replies_to_lose = list(flags.lose_reply)
        self._lock = threading.Lock()

    def service(self, details: grpc.HandlerCallDetails) -> grpc.RpcMethodHandler:
        def relay(requests: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
            return self._relay(details.method, requests, context)

        return grpc.stream_stream_rpc_method_handler(relay)

    def _relay(
        self, method: str, requests: Iterator[bytes], context: grpc.ServicerContext
    ) -> Iterator[bytes]:
        name = method.rpartition("/")[2]
        if name == "Attend":
            requests = self._statuses(requests)
        call = self._channel.stream_stream(method)(requests)
        context.add_callback(call.cancel)
        try:
            if self._loses_reply(name):
                list(call)
                say(f"lost the reply to {name}")
                context.abort(grpc.StatusCode.UNAVAILABLE, "the connection broke")
            yield from self._mistreat("orders", call) if name == "Attend" else call
        except grpc.RpcError:
            context.set_trailing_metadata(call.trailing_metadata())
            context.abort(call.code(), call.details())

    def _loses_reply(self, name: str) -> bool:
        with self._lock:
            if name not in self._replies_to_lose:
                return False
            self._replies_to_lose.remove(name)
            return True

    def _statuses(self, statuses: Iterator[bytes]) -> Iterator[bytes]:
        try:
            # A call cannot lose its first message and go on.
            greeting = next(statuses, b"")
            if self._flags.replace:
                old, new = (text.encode() for text in self._flags.replace)
                greeting = greeting.replace(old, new)
            yield greeting
            yield from self._mistreat("status", statuses)
        except grpc.RpcError:
            return

    def _mistreat(self, kind: str, messages: Iterator[bytes]) -> Iterator[bytes]:
        for message in messages:
            fault = None
            if self._random.random() < self._flags.mistreat:
                fault = self._random.choice(("dropped", "delayed", "duplicated"))
                say(f"{fault} {kind}")
            if fault == "delayed":
                time.sleep(self._random.uniform(0, LONGEST_DELAY))
            if fault == "duplicated":
                yield message
            if fault != "dropped":
                yield message


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("target", help="the coordinator's HOST:PORT")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--mistreat", type=float, default=0, help="share of workers' messages")
    parser.add_argument("--lose-reply", action="append", default=[], metavar="METHOD")
    parser.add_argument("--replace", nargs=2, help="texts of one length, in a worker's greeting")
    server = grpc.server(ThreadPoolExecutor(32), handlers=[Proxy(parser.parse_args())])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    say(f"127.0.0.1:{port}")
    server.wait_for_termination()


if __name__ == "__main__":
    main()
