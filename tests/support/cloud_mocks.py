"""A mock of Google Cloud Storage's XML API and of Azure's blob service, on loopback.

It answers HEAD, GET, a single PUT and listings, for one bucket. It checks that Azure's requests
carry a key or a signature, but not that those are right.
"""

import base64
import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, unquote
from xml.sax.saxutils import escape

BUCKET = "shop"
_MODIFIED = "Thu, 01 Jan 2026 00:00:00 GMT"


class CloudMock(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.objects = {}
        self.downloads = []
        self.refuses = False

    def environment(self):
        """The endpoint and dummy keys for both clouds, so that no client looks elsewhere."""
        url = f"http://127.0.0.1:{self.server_port}"
        account = {"gcs_base_url": url, "disable_oauth": True}
        account |= dict.fromkeys(("client_email", "private_key", "private_key_id"), "")
        return {
            "GOOGLE_SERVICE_ACCOUNT_KEY": json.dumps(account),
            "AZURE_STORAGE_ENDPOINT": url,
            "AZURE_STORAGE_ACCOUNT_NAME": "account",
            "AZURE_STORAGE_ACCOUNT_KEY": base64.b64encode(b"key of the tests").decode(),
        }

    def put_folder(self, folder, prefix):
        for path in folder.rglob("*"):
            if path.is_file():
                self.objects[f"{prefix}/{path.relative_to(folder)}"] = path.read_bytes()


@contextmanager
def cloud_mock():
    with CloudMock() as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


def _etag(data):
    return f'"{hashlib.sha256(data).hexdigest()[:20]}"'


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        path, _, query = self.path.partition("?")
        bucket, _, key = unquote(path).lstrip("/").partition("/")
        options = dict(parse_qsl(query))
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        is_azure = "x-ms-version" in self.headers or "sig" in options
        has_key = "Authorization" in self.headers or "sig" in options
        objects = self.server.objects
        if self.server.refuses or (is_azure and not has_key):
            self._answer(403)
        elif bucket != BUCKET:
            self._answer(404)
        elif self.command == "PUT":
            objects[key] = body
            self._answer(201 if is_azure else 200, ETag=_etag(body))
        elif not key:
            self._answer(200, self._listing(options, is_azure).encode())
        elif key in objects:
            self._object(key, objects[key])
        else:
            self._answer(404)

    do_HEAD = do_PUT = do_GET

    def _object(self, key, data):
        if self.command == "GET":
            self.server.downloads.append(key)
        headers = {"ETag": _etag(data), "Last-Modified": _MODIFIED}
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers.get("Range", "")):
            first = int(wanted[1])
            piece = data[first : int(wanted[2] or len(data)) + 1]
            headers["Content-Range"] = f"bytes {first}-{first + len(piece) - 1}/{len(data)}"
            self._answer(206, piece, **headers)
        else:
            self._answer(200, data, **headers)

    def _listing(self, options, is_azure):
        prefix = options.get("prefix", "")
        files = {}
        folders = set()
        for key, data in sorted(self.server.objects.items()):
            if not key.startswith(prefix) or key <= options.get("start-after", ""):
                continue
            name, slash, _ = key.removeprefix(prefix).partition("/")
            if slash and "delimiter" in options:
                folders.add(escape(f"{prefix}{name}/"))
            else:
                files[escape(key)] = data
        if is_azure:
            entries = [
                f"<Blob><Name>{key}</Name><Properties><Last-Modified>{_MODIFIED}</Last-Modified>"
                f"<Etag>{_etag(data)}</Etag><Content-Length>{len(data)}</Content-Length>"
                "<Content-Type>text/plain</Content-Type></Properties></Blob>"
                for key, data in files.items()
            ]
            entries += [f"<BlobPrefix><Name>{each}</Name></BlobPrefix>" for each in folders]
            return f"<EnumerationResults><Blobs>{''.join(entries)}</Blobs></EnumerationResults>"
        entries = [
            f"<Contents><Key>{key}</Key><LastModified>2026-01-01T00:00:00Z</LastModified>"
            f"<ETag>{_etag(data)}</ETag><Size>{len(data)}</Size></Contents>"
            for key, data in files.items()
        ]
        entries += [f"<CommonPrefixes><Prefix>{each}</Prefix></CommonPrefixes>" for each in folders]
        return f"<ListBucketResult>{''.join(entries)}</ListBucketResult>"

    def _answer(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
