"""A real broker with TLS, SASL and an authorizer. Its plaintext listener is a superuser's, for the test itself."""

import base64
import datetime
import ipaddress
import json
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from confluent_kafka.admin import (
    AclBinding,
    AclOperation,
    AclPermissionType,
    ResourcePatternType,
    ResourceType,
    ScramCredentialInfo,
    ScramMechanism,
    UserScramCredentialUpsertion,
)
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from tailrace.dev.broker import Broker
from tests.harness.kafka import Kafka

USER, PASSWORD = "shop", "correct-horse"
_MODULES = "org.apache.kafka.common.security"
_RESOURCES = {"topic": "TOPIC", "group": "GROUP", "transactionalId": "TRANSACTIONAL_ID"}


def certify(directory, name, issuer=None):
    """Write NAME.crt and NAME.key. With no issuer, it is an authority."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.datetime.now(datetime.UTC)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    issuer_name, issuer_key = issuer or (subject, key)
    day = datetime.timedelta(days=1)
    certificate = (
        x509.CertificateBuilder(
            issuer_name, subject, key.public_key(), x509.random_serial_number(), now - day, now + day
        )
        .add_extension(x509.BasicConstraints(ca=issuer is None, path_length=None), critical=True)
        .add_extension(x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))]), critical=False)
        .sign(issuer_key, hashes.SHA256())
    )
    pem, pkcs8 = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8
    (directory / f"{name}.crt").write_bytes(certificate.public_bytes(pem))
    (directory / f"{name}.key").write_bytes(key.private_bytes(pem, pkcs8, serialization.NoEncryption()))
    return subject, key


class SecuredKafka(Kafka):
    def __init__(self, broker, directory):
        super().__init__(broker.bootstrap)
        self.directory = directory
        trust = {"ssl.ca.location": directory / "ca.crt"}
        self.tls = {"bootstrap.servers": broker.address("MUTUAL"), "security.protocol": "SSL", **trust}
        self.sasl = {"bootstrap.servers": broker.address("SASL"), "security.protocol": "SASL_SSL", **trust}
        self.plain = self.sasl | {"sasl.mechanism": "PLAIN", "sasl.username": USER, "sasl.password": PASSWORD}

    def certificate(self, name):
        files = {"ssl.certificate.location": f"{name}.crt", "ssl.key.location": f"{name}.key"}
        return {setting: self.directory / file for setting, file in files.items()}

    def set_scram_password(self, user, password):
        change = UserScramCredentialUpsertion(
            user, ScramCredentialInfo(ScramMechanism.SCRAM_SHA_512, 4096), password.encode()
        )
        self.admin.alter_user_scram_credentials([change])[user].result(60)

    def grant(self, permissions, user=USER):
        """`permissions` are pairs of an Acl and one of its operations."""
        bindings = [
            AclBinding(
                ResourceType[_RESOURCES[acl.resource]],
                acl.name,
                ResourcePatternType.PREFIXED if acl.prefixed else ResourcePatternType.LITERAL,
                f"User:{user}",
                "*",
                AclOperation[operation.replace("Configs", "_Configs").upper()],
                AclPermissionType.ALLOW,
            )
            for acl, operation in permissions
        ]
        for future in self.admin.create_acls(bindings).values():
            future.result(60)


@contextmanager
def secured_kafka(directory):
    authority = certify(directory, "ca")
    for name in ("broker", USER):
        certify(directory, name, authority)
    certify(directory, "stranger", certify(directory, "other-ca"))
    keystore = directory / "broker.pem"
    keystore.write_bytes((directory / "broker.key").read_bytes() + (directory / "broker.crt").read_bytes())
    jaas = {
        "plain": f'plain.PlainLoginModule required user_{USER}="{PASSWORD}";',
        "scram-sha-512": "scram.ScramLoginModule required;",
        "oauthbearer": 'oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";',
    }
    properties = {
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS",
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": keystore,
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": directory / "ca.crt",
        "ssl.principal.mapping.rules": "RULE:^CN=(.*)$/$1/",
        "listener.name.mutual.ssl.client.auth": "required",
        "listener.name.sasl.sasl.enabled.mechanisms": ",".join(jaas).upper(),
        **{f"listener.name.sasl.{name}.sasl.jaas.config": f"{_MODULES}.{module}" for name, module in jaas.items()},
    }
    with Broker(properties=properties, listeners={"MUTUAL": "SSL", "SASL": "SASL_SSL"}) as broker:
        kafka = SecuredKafka(broker, directory)
        kafka.set_scram_password(USER, PASSWORD)
        yield kafka


class _TokenEndpoint(BaseHTTPRequestHandler):
    """Stands in for an identity provider. Its tokens are unsigned, which is what the broker is set to accept."""

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        known = self.headers["Authorization"] == "Basic " + base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()
        parts = ({"alg": "none"}, {"sub": USER, "iat": int(time.time()) - 5, "exp": int(time.time()) + 3600})
        token = "".join(
            base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") + "." for part in parts
        )
        self.send_response(200 if known else 401)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps({"access_token": token} if known else {"error": "invalid_client"}).encode())

    def log_message(self, *_):
        pass


@contextmanager
def token_endpoint():
    with ThreadingHTTPServer(("127.0.0.1", 0), _TokenEndpoint) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/token"
        server.shutdown()
