"""`make run`: Envoy with a shipped policy, a sample upstream and, if asked for, a Redis."""

import argparse
import json
import re
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tools import ROOT, find, provide

HOST = "127.0.0.1"
POLICIES = ROOT / "envoy" / "policies"
LLM_POLICIES = (POLICIES / "llm-api.yaml", POLICIES / "price-plan.yaml")
IS_PACKAGE = not (ROOT / "Cargo.toml").exists()
TOLLGATE = ROOT / ("tollgate" if IS_PACKAGE else "target/debug/tollgate")
MODULE = ROOT / ("tollgate.wasm" if IS_PACKAGE else "target/wasm32-wasip1/release/tollgate.wasm")
WORDS = ["This ", "answer ", "comes ", "in ", "pieces."]

Server = subprocess.Popen[bytes]


class SampleApi(BaseHTTPRequestHandler):
    """Answers with the method and path. `?status=401` sets the status, `?tokens=50` a cost."""

    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self) -> None:
        """Envoy resets its connections when it stops, and when a client leaves."""
        with suppress(ConnectionError):
            super().handle()

    def answer(self) -> None:
        sent = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.close_connection = "transfer-encoding" in self.headers
        path, _, query = self.path.partition("?")
        asked = dict(re.findall(r"(?:^|&)(status|tokens)=([0-9]{1,12})(?=&|$)", query))
        status = int(asked.get("status", 200))
        status = status if 400 <= status < 600 else 200
        answer: object = {"ok": status == 200, "method": self.command, "path": path}
        if path == "/v1/chat/completions" and status == 200:
            usage = {"prompt_tokens": 20, "completion_tokens": int(asked.get("tokens", 500))}
            if re.search(rb'"stream"\s*:\s*true', sent):
                self.stream_completion(usage)
                return
            answer = {"choices": [{"message": {"content": "An answer."}}], "usage": usage}
        body = f"{json.dumps(answer)}\n".encode()
        self.send_response(status)
        if "tokens" in asked:
            self.send_header("x-tokens-used", asked["tokens"])
        self.send_header("content-type", "application/json")
        self.send_header("content-length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    def stream_completion(self, usage: dict[str, int]) -> None:
        """Server-sent events for three seconds, with the usage in the last one."""
        self.close_connection = True
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("connection", "close")
        self.end_headers()
        events: list[object] = [{"choices": [{"delta": {"content": word}}]} for word in WORDS]
        for event in [*events, {"choices": [], "usage": usage}]:
            self.wfile.write(f"data: {json.dumps(event)}\n\n".encode())
            time.sleep(0.5)
        self.wfile.write(b"data: [DONE]\n\n")

    do_GET = do_HEAD = do_OPTIONS = do_POST = do_PUT = do_PATCH = do_DELETE = answer

    def log_message(self, *_: object) -> None:
        """Envoy's access log is the one to read."""


class SampleServer(ThreadingHTTPServer):
    request_queue_size = 1024


def is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def free_port() -> int:
    with socket.create_server((HOST, 0)) as server:
        return int(server.getsockname()[1])


def start(stack: ExitStack, port: int, *command: str, output: int | None = None) -> Server:
    """Starts a server that ends with `stack`, and waits until it listens."""
    server = stack.enter_context(subprocess.Popen(command, stdout=output))
    stack.callback(server.wait)
    stack.callback(server.kill)
    give_up_at = time.monotonic() + 60
    while not is_listening(port):
        if server.poll() is not None or time.monotonic() > give_up_at:
            sys.exit(f"{command[0]} did not start.")
        time.sleep(0.05)
    return server


def start_upstream(stack: ExitStack) -> int:
    """Starts the sample API, and returns its port."""
    upstream = stack.enter_context(SampleServer((HOST, 0), SampleApi))
    threading.Thread(target=upstream.serve_forever, daemon=True).start()
    return upstream.server_port


def start_redis(stack: ExitStack, folder: Path) -> int:
    """Starts a Redis that keeps its files in `folder`, and returns its port."""
    port = free_port()
    settings = ["--bind", HOST, "--port", str(port), "--dir", str(folder), "--save", ""]
    settings += ["--maxmemory", "1gb", "--appendonly", "yes", "--logfile", "redis.log"]
    start(stack, port, find("redis-server"), *settings)
    return port


def render(policy: Path, config: Path, port: int, upstream: int, redis_url: str, *more: str) -> bool:
    """Writes Envoy's configuration, and says whether that was possible."""
    flags = [f"--listen={HOST}:{port}", f"--upstream={HOST}:{upstream}", f"--wasm={MODULE}", f"--redis={redis_url}"]
    return subprocess.call([TOLLGATE, "render", "envoy", policy, *flags, *more, "--output", config]) == 0


def start_envoy(stack: ExitStack, config: Path, port: int, access_log: int | None = None) -> Server:
    quiet = ["--log-level", "error", "--component-log-level", "wasm:warn"]
    settings = ["--concurrency", "2", "--disable-hot-restart", "--file-flush-interval-msec", "200"]
    return start(stack, port, find("envoy"), "--config-path", str(config), *settings, *quiet, output=access_log)


def ensure_free(port: int) -> None:
    if not 0 < port < 65536 or is_listening(port):
        sys.exit(f"Port {port} is not free. Choose another with PORT=.")


def until_stopped(work: Callable[[ExitStack], int]) -> int:
    """Does `work` until it ends or a signal comes, and then ends all that it has started."""
    for ending in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        with ExitStack() as stack:
            return work(stack)
    except KeyboardInterrupt:
        return 0


def add_customers(policy: Path, redis_url: str) -> None:
    """The two that the other shipped policies list themselves."""
    flags = ["--policy", str(policy), "--redis", redis_url]
    for line, secret in [
        ("tenants put acme --plan pro", ""),
        ("keys put --tenant acme --key app", "demo_acme_1"),
        ("keys put --tenant globex --key app", "demo_globex_1"),
        ("credit add --tenant acme --id welcome 100", ""),
        ("credit add --tenant globex --id welcome 10", ""),
    ]:
        command = [str(TOLLGATE), *line.split(), *flags]
        subprocess.run(command, input=secret, text=True, check=True, stdout=subprocess.DEVNULL)


def serve(stack: ExitStack, policy: Path, store: str, port: int) -> int:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    upstream, admin, redis_url = start_upstream(stack), free_port(), ""
    if store == "redis":
        redis_url = f"redis://{HOST}:{start_redis(stack, folder)}"
        if policy in LLM_POLICIES:
            add_customers(policy, redis_url)

    config = folder / "envoy.yaml"
    if not render(policy, config, port, upstream, redis_url, f"--admin={HOST}:{admin}"):
        sys.exit("If the policy needs Redis, add STORE=redis.")
    envoy = start_envoy(stack, config, port)

    print(f"\nTollgate is enforcing {policy.name} on the {store} store. Try:\n")
    if redis_url:
        print(f"  export TOLLGATE_POLICY={shlex.quote(str(policy))} TOLLGATE_REDIS={redis_url}")
        print(f"  export PATH={shlex.quote(str(TOLLGATE.parent))}:$PATH")
    if policy.stem == "runtime-keys":
        print("  printf %s demo_acme_1 | tollgate keys put --tenant acme --key crm-sync")
    curl, site = "curl -i -H 'Authorization: Bearer demo_acme_1'", f"http://{HOST}:{port}"
    if policy in LLM_POLICIES:
        call = json.dumps({"model": "large", "stream": True})
        print(f"  {curl} -N -d '{call}' {site}/v1/chat/completions")
        print(f"  {curl} {site}/v1/rate-limits")
    else:
        print(f"  {curl} {site}/api/v1/guests")
    if redis_url:
        print("  tollgate top")
    print("\nThe sample API fails with ?status=401, and sends x-tokens-used with ?tokens=50.")
    print(f"Metrics: http://{HOST}:{admin}/stats/prometheus?filter=tollgate_")
    print("The access log follows. Ctrl-C stops everything.", flush=True)
    return envoy.wait()


def main() -> int:
    parser = argparse.ArgumentParser(prog="make run", usage=argparse.SUPPRESS)
    parser.add_argument("policy", metavar="POLICY")
    parser.add_argument("store", metavar="STORE", choices=["", "local", "redis"])
    parser.add_argument("port", metavar="PORT", type=int)
    arguments = parser.parse_args()
    shipped = {path.stem: path for path in sorted(POLICIES.glob("*.yaml"))}
    policy = shipped.get(arguments.policy, Path(arguments.policy).resolve())
    if not policy.is_file():
        sys.exit(f"There is no file {policy}. POLICY is a file, or one of: {', '.join(shipped)}.")
    ensure_free(arguments.port)
    needs_redis = policy in (*LLM_POLICIES, POLICIES / "runtime-keys.yaml")
    store = arguments.store or ("redis" if needs_redis else "local")
    for program in ["envoy", "redis-server"] if store == "redis" else ["envoy"]:
        provide(program)
    return until_stopped(lambda stack: serve(stack, policy, store, arguments.port))


if __name__ == "__main__":
    sys.exit(main())
