"""A certificate authority and what it issues, as files."""

import trustme


class Authority:
    def __init__(self, folder, name="ca"):
        self._authority = trustme.CA()
        self._folder = folder
        self.certificate = folder / f"{name}.crt"
        self._authority.cert_pem.write_to_path(self.certificate)

    def issue(self, host="127.0.0.1", **validity):
        """The paths of a server's certificate and its key."""
        issued = self._authority.issue_cert(host, **validity)
        certificate, key = self._folder / f"{host}.crt", self._folder / f"{host}.key"
        issued.cert_chain_pems[0].write_to_path(certificate)
        issued.private_key_pem.write_to_path(key)
        return certificate, key
