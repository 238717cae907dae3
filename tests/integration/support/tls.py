"""Throwaway certificates."""
import ssl
import subprocess
from dataclasses import dataclass
from pathlib import Path

LOOPBACK = "DNS:localhost,IP:127.0.0.1,IP:::1"


@dataclass
class Certificate:
    cert: Path
    key: Path
    ca: Path


class Authority:
    def __init__(self, folder: Path):
        self.folder = folder
        self.ca = folder / "ca.crt"
        self._root = self._create("ca")

    def issue(self, name: str, hosts: str = LOOPBACK) -> Certificate:
        """Signs a certificate that serves a server or a client."""
        return self._create(name, "-CA", self.ca, "-CAkey", self._root.key,
                            "-addext", f"subjectAltName={hosts}",
                            "-addext", "basicConstraints=CA:FALSE")

    def context(self, identity: Certificate | None = None) -> ssl.SSLContext:
        """A client's context that trusts this authority alone."""
        context = ssl.create_default_context(cafile=self.ca)
        if identity:
            context.load_cert_chain(identity.cert, identity.key)
        return context

    def _create(self, name: str, *options: str | Path) -> Certificate:
        made = Certificate(self.folder / f"{name}.crt", self.folder / f"{name}.key", self.ca)
        subprocess.run(["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt",
                        "ec_paramgen_curve:P-256", "-nodes", "-days", "2", "-subj", f"/CN={name}",
                        "-out", made.cert, "-keyout", made.key, *options],
                       check=True, capture_output=True)
        return made
