"""A stand-in for a Schema Registry, which answers as Confluent's API reference says."""

import base64
import json
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

from streamfold.kafka.schemas.reader import schemas_for
from streamfold.tuples.messages.decoding import decode, infer_profile
from tests.tuples.helpers import messages, settings


class Registry(HTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.pages, self.deleted, self.asked = {}, set(), []
        #: A status to answer everything with, and how many more requests find nothing, as on a node that lags.
        self.failure, self.lagging = None, 0
        self.given = {"schema_registry": f"http://127.0.0.1:{self.server_port}", "schema_registry_auth": "user:hunter2"}

    def add(self, where, schema, kind="AVRO", references=None):
        """`where` is an id, or the subject whose version 1 this is. `references` has each name's subject."""
        text = base64.b64encode(schema.SerializeToString()).decode() if kind == "PROTOBUF" else json.dumps(schema)
        listed = [{"name": name, "subject": subject, "version": 1} for name, subject in (references or {}).items()]
        page = {"schema": text, "references": listed} | ({} if kind == "AVRO" else {"schemaType": kind})
        if isinstance(where, str):
            page |= {"subject": where, "version": 1, "id": 1000 + len(self.pages)}
        paths = {int: f"/schemas/ids/{where}", str: f"/subjects/{where}/versions/1"}
        self.pages[paths.get(type(where), f"/schemas/guids/{where}")] = page


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        server, address = self.server, urlsplit(self.path)
        path, query = unquote(address.path), parse_qs(address.query)
        server.asked.append(path)
        server.lagging -= 1
        hidden = path in server.deleted and query.get("deleted") != ["true"]
        status, page = 200, server.pages.get(path)
        if page is None or hidden or server.lagging >= 0:
            status, page = 404, {"error_code": {"schemas": 40403, "subjects": 40402}.get(path.split("/")[1], 404)}
        elif page.get("schemaType") == "PROTOBUF" and query.get("format") != ["serialized"]:
            page = page | {"schema": 'syntax = "proto3";'}
        if self.headers["Authorization"] != "Basic " + base64.b64encode(b"user:hunter2").decode():
            status, page = 401, {}
        self.send_response(server.failure or status)
        self.end_headers()
        self.wfile.write(json.dumps(page).encode())

    def log_message(self, *_):
        pass


def framed(schema_id, payload):
    return b"\0" + schema_id.to_bytes(4) + payload


def objects(values, headers=(), **given):
    sent = [each._replace(headers=headers) for each in messages(values)]
    schemas = schemas_for(settings(**given))
    assert all(map(schemas.explains, sent))
    return schemas.objects(sent)


def decoded(values, **given):
    sent, chosen = messages(values), settings(**given)
    return decode(sent, 0, infer_profile(sent, chosen, schemas_for(chosen)), chosen, schemas_for(chosen))
