"""HTTPS, against a server on loopback whose certificate comes from an authority made here."""

import asyncio
import ssl
from contextlib import closing, suppress
from datetime import UTC, datetime, timedelta

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from support.provider import ask, chunk, sse
from thinkact import ModelError, connect

PEM = serialization.Encoding.PEM


def certificate(subject, key, signer, *extensions):
    now, name = datetime.now(UTC), x509.Name.from_rfc4514_string
    builder = x509.CertificateBuilder(
        name("CN=Authority"), name(f"CN={subject}"), key.public_key(), x509.random_serial_number()
    )
    builder = builder.not_valid_before(now - timedelta(1)).not_valid_after(now + timedelta(1))
    for extension in (
        x509.SubjectKeyIdentifier.from_public_key(key.public_key()),
        x509.AuthorityKeyIdentifier.from_issuer_public_key(signer.public_key()),
        *extensions,
    ):
        builder = builder.add_extension(extension, isinstance(extension, x509.BasicConstraints))
    return builder.sign(signer, hashes.SHA256()).public_bytes(PEM)


@pytest.fixture
async def port(tmp_path):
    signer, key = (ec.generate_private_key(ec.SECP256R1()) for _ in range(2))
    signs = x509.KeyUsage(*[False] * 5, True, True, False, False)
    authority = certificate("Authority", signer, signer, x509.BasicConstraints(True, None), signs)
    (tmp_path / "authority.pem").write_bytes(authority)
    host = x509.SubjectAlternativeName([x509.DNSName("localhost")])
    form = (PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    own = key.private_bytes(*form) + certificate("localhost", key, signer, host)
    (tmp_path / "server.pem").write_bytes(own)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(tmp_path / "server.pem")

    async def reply(request):
        assert "proxy-authorization" not in request.headers
        return web.Response(body=b"".join(sse(chunk("stop", content="ok"), "[DONE]")))

    app = web.Application()
    app.router.add_post("/v1/chat/completions", reply)
    server = Server(app)
    await server.start_server(ssl=context)
    yield server.port
    await server.close()


@pytest.mark.parametrize("through_truststore", [False, True])
async def test_only_a_trusted_authority_will_do(port, tmp_path, monkeypatch, through_truststore):
    async def reply(host):
        model = connect("vllm:m", base_url=f"https://{host}:{port}/v1", window=4096)
        return (await ask(model)).text

    monkeypatch.setattr("thinkact.models.tls._HAS_NATIVE_STORE", through_truststore)
    with pytest.raises(ModelError, match="system's store"):
        await reply("localhost")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
    assert await reply("localhost") == "ok"
    with pytest.raises(ModelError, match="mismatch"):
        await reply("127.0.0.1")


async def test_a_proxy_tunnels_and_alone_gets_its_password(port, tmp_path, monkeypatch):
    asked, ended = [], asyncio.Event()

    async def copy(reader, writer):
        with suppress(ConnectionError), closing(writer):
            while block := await reader.read(2**16):
                writer.write(block)

    async def tunnel(reader, writer):
        asked.append(await reader.readuntil(b"\r\n\r\n"))
        inward, outward = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, outward), copy(inward, writer))
        ended.set()

    async with await asyncio.start_server(tunnel, "127.0.0.1") as proxy:
        address = f"http://me:pw@127.0.0.1:{proxy.sockets[0].getsockname()[1]}"
        monkeypatch.setattr("thinkact.models.endpoint.find_proxy", lambda url: address)
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "authority.pem"))
        model = connect("vllm:m", base_url=f"https://localhost:{port}/v1", api_key="k3y", window=99)
        assert [(await ask(model)).text for _ in range(2)] == ["ok", "ok"]
        await model.aclose()
        await ended.wait()
    (head,) = asked
    assert head.startswith(b"CONNECT localhost:")
    assert (b"Basic bWU6cHc=" in head, b"k3y" in head) == (True, False)
