"""A certificate for loopback, made afresh so that the repository holds no key."""

import shutil
import subprocess

import pytest


def make_certificate(folder, name="server"):
    """The paths of a self-signed certificate and its key."""
    if not shutil.which("openssl"):
        pytest.skip("needs the openssl command")
    certificate, key = folder / f"{name}.crt", folder / f"{name}.key"
    request = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 "
        "-pkeyopt ec_param_enc:named_curve -nodes -subj /CN=localhost -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([*request.split(), "-out", certificate, "-keyout", key], check=True, capture_output=True)
    return certificate, key
