"""Moto's S3 server, with one bucket. Its objects stay in the working folder while it is stopped."""

import logging
import os
import signal
import sys
from pathlib import Path
from urllib.parse import quote, unquote

from moto.core import DEFAULT_ACCOUNT_ID
from moto.s3.models import s3_backends
from moto.server import ThreadedMotoServer

BUCKET = "hlo2trt"

if __name__ == "__main__":
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    backend = s3_backends[DEFAULT_ACCOUNT_ID]["aws"]
    bucket = backend.create_bucket(BUCKET, "us-east-1")
    for file in Path().iterdir():
        backend.put_object(BUCKET, unquote(file.name), file.read_bytes())
        file.unlink()
    server = ThreadedMotoServer("127.0.0.1", int(sys.argv[1]), verbose=False)
    server.start()
    signal.sigwait([signal.SIGTERM])
    server.stop()
    for name in list(bucket.keys):
        Path(quote(name, safe="")).write_bytes(bucket.keys[name].value)
    os._exit(0)
