"""Clients of network functions that are not nwfed, and so have a CA of their own or no TLS."""

import ssl
from pathlib import Path
from typing import Any

from infra.errors import InputError
from infra.http.client import Client, is_at
from infra.http.failures import Remedies


def foreign_client(
    peer: str, address: str, ca: Path | None, key_file: Path, *, http2: bool = True, **options: Any
) -> Client:
    def tls() -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)  # Without a `ca` it trusts no server.
        try:
            if ca:
                context.load_verify_locations(ca)
                context.load_cert_chain(key_file, password="")  # Else OpenSSL waits for one.
        except OSError:
            raise InputError(
                f"{ca} must hold a PEM certificate, and {key_file} a PEM certificate and "
                "its key, without a passphrase"
            ) from None
        return context

    return Client(
        peer,
        lambda: address,
        tls,
        key_file=key_file,
        http2=http2,
        allow=lambda url: is_at(url, address),
        remedies=Remedies(
            expired="its owner must renew it",
            unknown="its certificate must name that host, and come from the CA given as `ca`",
            refused="wants another scheme or client certificate",
        ),
        **options,
    )
