"""Serves moto on a loopback port, and makes one boto3 call to it for each line of JSON, until the input ends."""

import json
import logging
import sys
from typing import Any
from xml.etree import ElementTree

import boto3
from botocore.exceptions import ClientError
from botocore.response import StreamingBody
from moto import settings
from moto.core.responses import ActionResult
from moto.iam.responses import IamResponse
from moto.s3.responses import S3Response
from moto.server import ThreadedMotoServer


def fill_gaps() -> None:
    """The AWS provider relies on two things that moto lacks: tags given at a bucket's creation, and one listing."""
    put = S3Response._bucket_response_put

    def put_with_tags(self: S3Response, request: object, name: str, query: dict[str, Any]) -> object:
        response = put(self, request, name, query)
        if not query and self.body:
            tags = ElementTree.fromstring(self.body).iterfind(".//{*}Tag")
            self.backend.put_bucket_tagging(name, {tag.findtext("{*}Key"): tag.findtext("{*}Value") for tag in tags})
        return response

    S3Response._bucket_response_put = put_with_tags
    IamResponse.list_service_specific_credentials = lambda _: ActionResult({"ServiceSpecificCredentials": []})


def plain(value: object) -> str:
    return value.read().decode() if isinstance(value, StreamingBody) else str(value)


def call(port: int, request: dict[str, Any]) -> dict[str, Any]:
    # Calls without a key set up the first user.
    key = request["key"]
    settings.INITIAL_NO_AUTH_ACTION_COUNT = 0 if key else float("inf")
    client = boto3.client(
        request["service"],
        endpoint_url=f"http://127.0.0.1:{port}",
        region_name="us-east-1",
        aws_access_key_id=key["id"] if key else "none",
        aws_secret_access_key=key["secret"] if key else "none",
    )
    try:
        return {"Ok": getattr(client, request["operation"])(**request["arguments"])}
    except ClientError as error:
        return {"Err": error.response["Error"]["Code"]}
    finally:
        settings.INITIAL_NO_AUTH_ACTION_COUNT = 0


def main(port: int) -> None:
    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    fill_gaps()
    ThreadedMotoServer("127.0.0.1", port, verbose=False).start()
    for line in sys.stdin:
        print(json.dumps(call(port, json.loads(line)), default=plain), flush=True)


main(int(sys.argv[1]))
