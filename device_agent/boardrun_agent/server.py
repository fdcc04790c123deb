"""The gRPC server: its methods, the token check and the health service."""

import hmac
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import grpc

from boardrun_agent import limits
from boardrun_agent.service import Service
from boardrun_agent.trust import Listener
from boardrun_proto import frames
from boardrun_proto import messages as pb
from boardrun_proto.errors import ConnectError

_HEALTH_CHECK = "/grpc.health.v1.Health/Check"
_OPTIONS = (
    *frames.KEEPALIVE_OPTIONS,
    ("grpc.http2.min_ping_interval_without_data_ms", 1000),
    ("grpc.http2.max_ping_strikes", 0),
    ("grpc.so_reuseport", 0),  # or a second agent could share the port, and take half the sessions
)
# Each session holds a thread, even while it waits. The rest answer Info and refuse strangers.
_THREADS = limits.MAX_WAITING + 1 + 16


class _Router(grpc.GenericRpcHandler):
    """Checks the token before a call gets to wait for a message, so that strangers hold no thread."""

    def __init__(self, service: Service, token: str, health_threads: ThreadPoolExecutor) -> None:
        self._authorization = f"Bearer {token}".encode()

        def check_health(request: pb.HealthCheckRequest, context: grpc.ServicerContext) -> bytes:
            if request.service not in ("", frames.SERVICE):
                context.abort(grpc.StatusCode.NOT_FOUND, "unknown service")
            return pb.HealthCheckResponse(status=pb.HealthCheckResponse.SERVING).SerializeToString()

        # Anyone may call it, so it must not use up the sessions' threads.
        check_health.experimental_thread_pool = health_threads  # type: ignore[attr-defined]
        self._methods: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            _HEALTH_CHECK: grpc.unary_unary_rpc_method_handler(check_health, pb.HealthCheckRequest.FromString),
            f"/{frames.SERVICE}/Info": grpc.unary_unary_rpc_method_handler(
                lambda *_: service.info().SerializeToString()
            ),
            f"/{frames.SERVICE}/Cancel": grpc.unary_unary_rpc_method_handler(
                service.cancel, pb.CancelRequest.FromString
            ),
            f"/{frames.SERVICE}/Session": grpc.stream_stream_rpc_method_handler(service.session),
        }

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[Any, Any] | None":
        method = handler_call_details.method
        if not method.startswith("/grpc.health."):
            offered = str(dict(handler_call_details.invocation_metadata).get("authorization", ""))
            if not hmac.compare_digest(offered.encode(), self._authorization):
                return grpc.stream_stream_rpc_method_handler(_refuse)
        return self._methods.get(method)


def _refuse(_: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
    context.abort(grpc.StatusCode.UNAUTHENTICATED, "wrong or missing token")


@contextmanager
def serving(service: Service, listener: Listener, token: str) -> Iterator[str]:
    """Serves until the block ends, and yields HOST:PORT. Ending it cancels the open sessions."""
    with ThreadPoolExecutor(_THREADS) as threads, ThreadPoolExecutor(4) as health_threads:
        server = grpc.server(threads, [_Router(service, token, health_threads)], options=_OPTIONS)
        address = f"{listener.host}:{listener.port}"
        try:
            if listener.key_and_certificate:
                port = server.add_secure_port(address, grpc.ssl_server_credentials([listener.key_and_certificate]))
            else:
                port = server.add_insecure_port(address)
        except RuntimeError:
            tls = ", and do the certificate and key match" if listener.key_and_certificate else ""
            raise ConnectError(f"cannot listen on {address}: is the port free{tls}?") from None
        server.start()
        try:
            yield f"{listener.host}:{port}"
        finally:
            server.stop(grace=None).wait()
