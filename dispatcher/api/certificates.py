"""Makes a dispatcher's certificate with an authority of its own, and fetches that authority for clients."""

from __future__ import annotations

import hmac
import ipaddress
import re
import socket
import ssl
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec
from cryptography.x509.oid import ExtendedKeyUsageOID, NameOID

from dispatcher.api.addresses import check_host, split_address
from dispatcher.api.errors import Unavailable
from dispatcher.api.private_files import PUBLIC, replace_file
from dispatcher.model.errors import Conflict, Invalid

_LIFETIME = timedelta(days=3_650)
_CLOCK_MARGIN = timedelta(days=1)  # A machine whose clock is behind accepts a new certificate too.
_LOOPBACK = ("localhost", "127.0.0.1", "::1")
_CONNECT_SECONDS = 10
_USAGES = ("content_commitment", "key_encipherment", "data_encipherment", "key_agreement")


@dataclass(frozen=True, slots=True)
class Created:
    certificate: Path
    key: Path
    authority: Path
    fingerprint: str  # That of the authority.
    hosts: tuple[str, ...]
    expires: float
    new_authority: bool


def create(folder: Path, hosts: Sequence[str]) -> Created:
    """Makes a certificate for those hosts. The authority is kept, so that clients go on trusting it."""
    for host in hosts:
        check_host("HOST", host)
    hosts = tuple(dict.fromkeys(host.lower() for host in (*hosts, *_LOOPBACK)))
    folder.mkdir(parents=True, exist_ok=True)
    authority_file, authority_key_file = folder / "ca.crt", folder / "ca.key"
    if is_new := not authority_file.exists():
        signer = ec.generate_private_key(ec.SECP256R1())
        replace_file(authority_key_file, _key_text(signer))
        replace_file(authority_file, _text(_new_authority(signer)), PUBLIC)
    authority, signer = _load_authority(authority_file, authority_key_file)
    key = ec.generate_private_key(ec.SECP256R1())
    certificate = (
        _begin("dispatcher", key, authority.not_valid_after_utc, is_authority=False)
        .issuer_name(authority.subject)
        .add_extension(x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()), False)
        .add_extension(x509.SubjectAlternativeName(map(_alternative_name, hosts)), False)
        .add_extension(x509.ExtendedKeyUsage([ExtendedKeyUsageOID.SERVER_AUTH]), False)
        .sign(signer, hashes.SHA256())
    )
    replace_file(folder / "server.key", _key_text(key))
    # The dispatcher presents the authority too, which is where `fetch_authority` finds it.
    replace_file(folder / "server.crt", _text(certificate) + _text(authority), PUBLIC)
    return Created(
        certificate=folder / "server.crt",
        key=folder / "server.key",
        authority=authority_file,
        fingerprint=_fingerprint(authority),
        hosts=hosts,
        expires=certificate.not_valid_after_utc.timestamp(),
        new_authority=is_new,
    )


def fetch_authority(address: str, fingerprint: str) -> bytes:
    """Returns the certificate with that fingerprint, if the dispatcher presents it and is signed by it."""
    wanted = re.sub(r"^sha256:|[\s:]", "", fingerprint.strip().lower())
    if not re.fullmatch(r"[0-9a-f]{64}", wanted):
        raise Invalid("FINGERPRINT", "must be the 64 digits and letters that `certificate create` printed")
    unverified = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    unverified.check_hostname, unverified.verify_mode = False, ssl.CERT_NONE
    for certificate in _presented(address, unverified):
        if hmac.compare_digest(_fingerprint(certificate), wanted):
            _presented(address, ssl.create_default_context(cadata=_text(certificate).decode()))
            return _text(certificate)
    raise Conflict(
        f"{address} presents no certificate with that fingerprint, so it was not trusted; check the address, "
        "and ask the admin for the fingerprint again"
    )


def _presented(address: str, context: ssl.SSLContext) -> list[x509.Certificate]:
    host, port = split_address(address)
    context.set_alpn_protocols(["h2"])
    try:
        with (
            socket.create_connection((host, port), _CONNECT_SECONDS) as plain,
            context.wrap_socket(plain, server_hostname=host) as secured,
        ):
            # Python makes this method public only from 3.13.
            chain = secured._sslobj.get_unverified_chain() or ()  # type: ignore[attr-defined]
    except ssl.SSLCertVerificationError as error:
        raise Conflict(
            f"the certificate of {address} cannot be used: {error.verify_message.rstrip('.')}; use a name "
            f"that it lists, or have the admin run `dispatcher certificate create` with {host}"
        ) from None
    except ssl.SSLError:
        raise Conflict(f"{address} does not speak TLS, so there is nothing to trust") from None
    except OSError as error:
        raise Unavailable(f"no dispatcher answers at {address}: {error.strerror or error}") from None
    return [x509.load_pem_x509_certificate(each.public_bytes().encode()) for each in chain]


def _new_authority(key: ec.EllipticCurvePrivateKey) -> x509.Certificate:
    name = f"dispatcher authority {x509.random_serial_number() % 16**8:08x}"
    builder = _begin(name, key, datetime.now(UTC) + _LIFETIME, is_authority=True)
    return builder.issuer_name(_name(name)).sign(key, hashes.SHA256())


def _load_authority(file: Path, key_file: Path) -> tuple[x509.Certificate, ec.EllipticCurvePrivateKey]:
    afresh = f"delete {file} to make a new authority, which every client must then trust afresh"
    try:
        authority = x509.load_pem_x509_certificate(file.read_bytes())
        key = serialization.load_pem_private_key(key_file.read_bytes(), password=None)
    except (OSError, ValueError, TypeError) as error:
        cause = error.strerror if isinstance(error, OSError) else "it is damaged, or has a password"
        raise Conflict(
            f"cannot use {file} and {key_file.name} ({cause}); restore them, or {afresh}"
        ) from None
    if not isinstance(key, ec.EllipticCurvePrivateKey) or key.public_key() != authority.public_key():
        raise Conflict(f"{key_file} is not the key that this command made for {file.name}; {afresh}")
    if authority.not_valid_after_utc <= datetime.now(UTC):
        raise Conflict(f"the authority has expired; {afresh}")
    return authority, key


def _begin(
    name: str, key: ec.EllipticCurvePrivateKey, until: datetime, *, is_authority: bool
) -> x509.CertificateBuilder:
    unused = dict.fromkeys((*_USAGES, "encipher_only", "decipher_only"), False)
    usage = x509.KeyUsage(digital_signature=True, key_cert_sign=is_authority, crl_sign=is_authority, **unused)
    return (
        x509.CertificateBuilder()
        .subject_name(_name(name))
        .public_key(key.public_key())
        .serial_number(x509.random_serial_number())
        .not_valid_before(datetime.now(UTC) - _CLOCK_MARGIN)
        .not_valid_after(until)
        .add_extension(x509.BasicConstraints(is_authority, 0 if is_authority else None), True)
        .add_extension(usage, True)
        .add_extension(x509.SubjectKeyIdentifier.from_public_key(key.public_key()), False)
    )


def _name(name: str) -> x509.Name:
    return x509.Name([x509.NameAttribute(NameOID.COMMON_NAME, name)])


def _alternative_name(host: str) -> x509.GeneralName:
    try:
        return x509.IPAddress(ipaddress.ip_address(host))
    except ValueError:
        return x509.DNSName(host)


def _fingerprint(certificate: x509.Certificate) -> str:
    return certificate.fingerprint(hashes.SHA256()).hex()


def _text(certificate: x509.Certificate) -> bytes:
    return certificate.public_bytes(serialization.Encoding.PEM)


def _key_text(key: ec.EllipticCurvePrivateKey) -> bytes:
    return key.private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
