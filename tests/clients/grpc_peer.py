"""A gRPC server (`serve PORT`) and client (`call PORT METHOD KEY`) that exchange plain bytes."""

import json
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import grpc


def count(_request: bytes, _context: grpc.ServicerContext) -> Iterator[bytes]:
    yield from (b"0", b"1", b"2")


def reject(_request: bytes, context: grpc.ServicerContext) -> None:
    context.abort(grpc.StatusCode.UNAUTHENTICATED, "rejected")


def serve(address: str) -> None:
    methods = {
        "Count": grpc.unary_stream_rpc_method_handler(count),
        "Reject": grpc.unary_stream_rpc_method_handler(reject),
    }
    handlers = [grpc.method_handlers_generic_handler("test.Api", methods)]
    server = grpc.server(ThreadPoolExecutor(2), handlers)
    server.add_insecure_port(address)
    server.start()
    server.wait_for_termination(timeout=120)


def call(address: str, method: str, key: str) -> None:
    with grpc.insecure_channel(address) as channel:
        stub = channel.unary_stream(f"/test.Api/{method}")
        stream = stub(b"", metadata=[("authorization", f"Bearer {key}")], timeout=10)
        try:
            replies = [reply.decode() for reply in stream]
        except grpc.RpcError:
            replies = []
        outcome = {"code": stream.code().name, "details": stream.details(), "replies": replies}
        metadata = dict([*stream.initial_metadata(), *stream.trailing_metadata()])
        print(json.dumps({**outcome, "metadata": metadata}))


if __name__ == "__main__":
    action, port, *rest = sys.argv[1:]
    {"serve": serve, "call": call}[action](f"127.0.0.1:{port}", *rest)
