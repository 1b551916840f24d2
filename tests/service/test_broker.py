"""How Celery reads our settings. No connection is opened."""

import ssl

import pytest

from hlo2trt_service.jobs.farm import celery_app


@pytest.mark.parametrize(
    ("url", "expected"),
    [
        ("redis://127.0.0.1/0", False),
        ("rediss://127.0.0.1/0", {"ssl_cert_reqs": ssl.CERT_REQUIRED}),
        ("rediss://127.0.0.1/0?ssl_ca_certs=ours.pem", {"ssl_ca_certs": "ours.pem"}),
    ],
)
def test_certificates_are_not_waved_through(url, expected):
    assert celery_app(url).connection_for_write().ssl == expected


def test_another_programs_broker_is_not_used(monkeypatch):
    monkeypatch.setenv("CELERY_BROKER_URL", "redis://127.0.0.1/7")
    app = celery_app("redis://127.0.0.1/3")
    assert app.connection_for_read().virtual_host == app.connection_for_write().virtual_host == "3"
