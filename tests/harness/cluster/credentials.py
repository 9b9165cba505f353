"""A throwaway certificate authority for one test cluster, and the kubeconfigs of its users."""

import json

from tests.harness.cluster.programs import run

NEW_KEY = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-days", "30"]


class Authority:
    def __init__(self, directory, server):
        self.directory = directory
        self.server = server
        directory.mkdir(mode=0o700)
        self._openssl(
            "req", "-x509", *NEW_KEY, "-keyout", "ca.key", "-out", "ca.crt", "-subj", "/CN=test-ca",
            "-addext", "keyUsage=critical,keyCertSign",
        )  # fmt: skip
        self._openssl("genrsa", "-out", "sa.key", "2048")

    def certify_api_server(self, *addresses):
        names = ",".join([*(f"IP:{address}" for address in addresses), "DNS:kubernetes.default.svc"])
        self._certify("apiserver", "/CN=apiserver", "-addext", f"subjectAltName={names}")

    def kubeconfig(self, name, subject):
        self._certify(name, subject)
        stem = self.directory / name
        return self._write_kubeconfig(name, {"client-certificate": f"{stem}.crt", "client-key": f"{stem}.key"})

    def admin_kubeconfig(self):
        return self.kubeconfig("admin", "/O=system:masters/CN=admin")

    def token_kubeconfig(self, name, token):
        return self._write_kubeconfig(name, {"token": token})

    def api_server_flags(self):
        """The flags that every test API server shares. The admission plugins are those of a strict cluster."""
        return [
            "--authorization-mode=Node,RBAC",
            "--enable-admission-plugins=NodeRestriction,OwnerReferencesPermissionEnforcement",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={self.directory}/sa.key",
            f"--service-account-signing-key-file={self.directory}/sa.key",
            f"--client-ca-file={self.directory}/ca.crt",
            f"--tls-cert-file={self.directory}/apiserver.crt",
            f"--tls-private-key-file={self.directory}/apiserver.key",
        ]

    def _write_kubeconfig(self, name, user):
        cluster = {"server": self.server, "certificate-authority": str(self.directory / "ca.crt")}
        path = self.directory / f"{name}.conf"
        path.touch(mode=0o600)
        document = {
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": user}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        path.write_text(json.dumps(document))
        return path

    def _certify(self, name, subject, *extensions):
        self._openssl(
            "req", "-x509", *NEW_KEY, "-CA", "ca.crt", "-CAkey", "ca.key", "-keyout", f"{name}.key",
            "-out", f"{name}.crt", "-subj", subject, "-addext", "basicConstraints=CA:FALSE", *extensions,
        )  # fmt: skip

    def _openssl(self, *arguments):
        run("openssl", *arguments, cwd=self.directory)
