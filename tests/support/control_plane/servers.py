"""The four programs of a control plane, their credentials and their flags. All stay on loopback."""

import json
import secrets
from pathlib import Path

import trustme

from tests.support.control_plane.programs import Daemon, free_ports

_CONTROLLERS = (
    "job,deployment,replicaset,statefulset,garbagecollector,namespace,serviceaccount,podgc,"
    "ttl-after-finished,resourcequota,persistentvolume-binder,pvc-protection,pv-protection,resource-claim-controller"
)
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "Metadata", "userGroups": ["system:serviceaccounts"]}],
}


class Servers:
    HOSTS: tuple[str, ...] = ("127.0.0.1",)  # the names on the API server's certificate

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.port, etcd_port, peer_port = free_ports(3)
        self.token = secrets.token_hex()
        self.authority = authority = trustme.CA()
        self.certificate = authority.issue_cert(*self.HOSTS)
        self.ca = self._write("ca.pem", authority.cert_pem.bytes().decode())
        self.kubeconfig = self.write_kubeconfig("admin", self.token, "default")
        self.audit_log = folder / "audit.log"

        etcd_url = f"http://127.0.0.1:{etcd_port}"
        self.etcd = self._etcd(etcd_url, f"http://127.0.0.1:{peer_port}")
        self.api_server = self._api_server(etcd_url)
        client: dict[str, object] = {
            "kubeconfig": self.kubeconfig,
            "bind-address": "127.0.0.1",
            "secure-port": 0,
            "leader-elect": "false",
            "kube-api-qps": 1000,
            "kube-api-burst": 1000,
        }
        self.scheduler = self._daemon("kube-scheduler", client)
        controllers = {"controllers": _CONTROLLERS, "flex-volume-plugin-dir": folder / "plugins"}
        self.controller_manager = self._daemon("kube-controller-manager", client | controllers)
        self.all = (self.etcd, self.api_server, self.scheduler, self.controller_manager)

    def more_flags(self, program: str) -> dict[str, object]:
        """A subclass's flags, which take the place of those here."""
        return {}

    def write_kubeconfig(self, name: str, token: str, namespace: str) -> Path:
        cluster = {"server": f"https://127.0.0.1:{self.port}", "certificate-authority": str(self.ca)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": name, "user": {"token": token}}],
            "contexts": [
                {"name": name, "context": {"cluster": "test", "user": name, "namespace": namespace}}
            ],
            "current-context": name,
        }
        return self._write(f"{name}.kubeconfig", json.dumps(config))

    def _daemon(self, program: str, flags: dict[str, object]) -> Daemon:
        return Daemon(program, flags | self.more_flags(program), self._folder)

    def _etcd(self, url: str, peer_url: str) -> Daemon:
        flags: dict[str, object] = {
            "data-dir": self._folder / "etcd",
            "listen-client-urls": url,
            "advertise-client-urls": url,
            "listen-peer-urls": peer_url,
            "initial-advertise-peer-urls": peer_url,
            "initial-cluster": f"default={peer_url}",
            "unsafe-no-fsync": "true",
        }
        return self._daemon("etcd", flags)

    def _api_server(self, etcd_url: str) -> Daemon:
        certificate = self._write("server.pem", self.certificate.cert_chain_pems[0].bytes().decode())
        key = self._write("server.key", self.certificate.private_key_pem.bytes().decode())
        flags = {
            "etcd-servers": etcd_url,
            "bind-address": "127.0.0.1",
            "advertise-address": "127.0.0.1",
            "secure-port": self.port,
            "endpoint-reconciler-type": "none",
            "service-cluster-ip-range": "127.99.0.0/22",
            "kubelet-preferred-address-types": "InternalIP",
            "tls-cert-file": certificate,
            "tls-private-key-file": key,
            "token-auth-file": self._write("tokens.csv", f"{self.token},admin,admin,system:masters\n"),
            "client-ca-file": self.ca,
            "authorization-mode": "RBAC",
            # Strict clusters have the first, and GKE has the second.
            "enable-admission-plugins": "OwnerReferencesPermissionEnforcement,ExtendedResourceToleration",
            "allow-privileged": "true",
            "service-account-issuer": "https://127.0.0.1",
            "service-account-key-file": certificate,
            "service-account-signing-key-file": key,
            "audit-policy-file": self._write("audit-policy.json", json.dumps(_AUDIT_POLICY)),
            "audit-log-path": self.audit_log,
        }
        return self._daemon("kube-apiserver", flags)

    def _write(self, name: str, text: str) -> Path:
        path = self._folder / name
        path.touch(mode=0o600)
        path.write_text(text)
        return path
