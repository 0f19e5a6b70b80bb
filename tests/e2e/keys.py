"""Throwaway tokens and certificates, and raw callers that can present them."""

import http.client
import secrets
import ssl
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

import grpc

from tests.e2e.cluster import TIMEOUT, Cluster

ROLES = ("read", "submit", "worker")
# From a range that is never routed. Tests give it to a network namespace of their own.
OUTER_ADDRESS = "192.0.2.1"


class Keys:
    """Each role's token, and in `NAME.pem` and `NAME.key`: `ca`, the `server` and `client` that it
    signed, and an unrelated `stranger`."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.tokens = {name: secrets.token_hex(32) for name in (*ROLES, "wrong")}
        for name, token in self.tokens.items():
            (folder / name).write_text(token + "\n")
        self._certify("ca")
        self._certify("stranger")
        signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
        self._certify("client", *signed)
        names = f"subjectAltName=IP:127.0.0.1,IP:{OUTER_ADDRESS}"
        self._certify("server", *signed, "-addext", names)

    def _certify(self, name: str, *flags: str) -> None:
        key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-noenc"]
        files = ["-keyout", f"{name}.key", "-out", f"{name}.pem"]
        command = ["openssl", "req", "-x509", "-subj", f"/CN={name}", *key, *files, *flags]
        subprocess.run(command, cwd=self.folder, check=True, capture_output=True)

    def __getitem__(self, name: str) -> str:
        return str(self.folder / name)

    @property
    def token_flags(self) -> list[str]:
        return [f"--{role}-token-file={self[role]}" for role in ROLES]

    @property
    def tls_flags(self) -> list[str]:
        return [f"--tls-cert={self['server.pem']}", f"--tls-key={self['server.key']}"]

    @property
    def token_env(self) -> dict[str, str]:
        return {"TESSERA_TOKEN_FILE": self["submit"], "TESSERA_WORKER_TOKEN_FILE": self["worker"]}

    def tls_env(self, identity: str | None = None) -> dict[str, str]:
        env = {"TESSERA_TLS_CA": self["ca.pem"]}
        if identity:
            env["TESSERA_TLS_CERT"] = self[f"{identity}.pem"]
            env["TESSERA_TLS_KEY"] = self[f"{identity}.key"]
        return env

    def header(self, role: str | None) -> dict[str, str]:
        return {"authorization": f"Bearer {self.tokens[role]}"} if role else {}


def open_channel(cluster: Cluster, options: Sequence[tuple[str, int]] = ()) -> grpc.Channel:
    """Without TLS, and on a connection of its own. Its calls take and give bytes."""
    direct = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
    return grpc.insecure_channel(cluster.address, [*direct, *options])


def http_get(
    cluster: Cluster,
    path: str,
    headers: Mapping[str, str] | None = None,
    tls: ssl.SSLContext | None = None,
) -> tuple[int, str]:
    address = cluster.server.stdout.splitlines()[1]
    if tls:
        connection: http.client.HTTPConnection = http.client.HTTPSConnection(
            address, timeout=TIMEOUT, context=tls
        )
    else:
        connection = http.client.HTTPConnection(address, timeout=TIMEOUT)
    try:
        connection.request("GET", path, headers=dict(headers or {}))
        response = connection.getresponse()
        return response.status, response.read().decode()
    finally:
        connection.close()
