"""A browser's session: which service takes its cookie, and until when."""

import asyncio
import hmac
import os
import shutil
import time
from contextlib import closing

import httpx
import pytest

from hlo2trt.errors import UnavailableError
from hlo2trt_service.jobs.system import Jobs
from hlo2trt_service.sessions import Sessions
from hlo2trt_service.settings import Settings
from tests.service.conftest import FARM
from tests.service.harness import Deployment, new_farm, until

KEY = "first-secret-key"


def ask(daemon, method, path, cookies=None, **headers):
    headers["Cookie"] = "; ".join(f"{name}={token}" for name, token in (cookies or {}).items())
    return httpx.request(method, daemon.url + path, headers=headers, timeout=60, trust_env=False)


def sign_in(daemon, **headers):
    reply = ask(daemon, "POST", "/v1/session", Authorization=f"Bearer {KEY}", **headers)
    return dict(reply.raise_for_status().cookies)


def is_let_in(daemon, cookies):
    return {200: True, 401: False}[ask(daemon, "GET", "/v1/status", cookies).status_code]


def has_ended(sessions, token, ask_database=True):
    return asyncio.run(sessions.has_ended(token, ask_database=ask_database))


def test_signing_out_ends_that_session_under_either_name_and_no_other(strict):
    leaving, staying = sign_in(strict), sign_in(strict)
    ask(strict, "DELETE", "/v1/session", leaving).raise_for_status()
    assert [is_let_in(strict, dict([cookie])) for cookie in leaving.items()] == [False, False]
    assert [is_let_in(strict, dict([cookie])) for cookie in staying.items()] == [True, True]
    assert not ask(strict, "GET", "/v1/session", leaving).json()["signed_in"]
    assert ask(strict, "DELETE", "/v1/session", leaving).status_code == 204


def test_a_browser_neither_gets_nor_loses_the_cookie_that_services_have_in_common(strict):
    (name,) = cookies = sign_in(strict, Origin=strict.url)
    assert name.startswith("hlo2trt_session_")
    reply = ask(strict, "DELETE", "/v1/session", cookies | {"hlo2trt_session": "foreign"})
    assert [each.partition("=")[0] for each in reply.headers.get_list("Set-Cookie")] == [name]


def test_an_earlier_releases_cookie_lasts_until_it_expires_or_is_signed_out_of(strict):
    def cookie(expiry):
        signature = hmac.new(KEY.encode(), f"hlo2trt session {expiry}".encode(), "sha256")
        return {"hlo2trt_session": f"{expiry}.{signature.hexdigest()}"}

    expired, valid = (cookie(int(time.time()) + seconds) for seconds in (-1, 1000))
    assert (is_let_in(strict, expired), is_let_in(strict, valid)) == (False, True)
    ask(strict, "DELETE", "/v1/session", valid).raise_for_status()
    assert not is_let_in(strict, valid)


def test_other_processes_and_later_ones_know_that_a_session_has_ended(open_jobs):
    jobs = open_jobs(api_keys=KEY)
    here, beside = Sessions(jobs), Sessions(jobs)
    here.end(token := here.begin(KEY))
    assert beside.is_ours(token) and has_ended(beside, token)
    assert has_ended(Sessions(jobs), token, ask_database=False)
    assert not has_ended(beside, here.begin(KEY))


def test_a_session_goes_on_but_cannot_be_ended_while_the_database_is_away(open_jobs, monkeypatch):
    def refuse(**_):
        raise UnavailableError("The database cannot be reached.")

    sessions = Sessions(jobs := open_jobs(api_keys=KEY))
    sessions.end(ended := sessions.begin(KEY))
    for name in ("read", "write"):
        monkeypatch.setattr(jobs.database, name, refuse)
    with pytest.raises(UnavailableError):
        sessions.end(token := sessions.begin(KEY))
    assert (has_ended(sessions, ended), has_ended(sessions, token)) == (True, False)


def test_a_copy_of_a_data_folder_is_another_service(tmp_path):
    def sessions_of(name):
        with closing(Jobs(Settings(data_dir=tmp_path / name, api_keys=KEY))) as jobs:
            return Sessions(jobs)

    first = sessions_of("first")
    shutil.copytree(tmp_path / "first", tmp_path / "copy")
    copy, restarted, token = sessions_of("copy"), sessions_of("first"), first.begin(KEY)
    assert copy.service_id != first.service_id == restarted.service_id
    assert (copy.is_ours(token), restarted.is_ours(token)) == (False, True)


class TestOnAFarm:
    pytestmark = FARM

    def test_replicas_share_a_session_and_its_end_also_with_no_database(self, tmp_path):
        import psycopg

        settings = new_farm() | {"api_keys": KEY}
        name = settings["database_url"].rpartition("/")[2]
        with (
            Deployment(tmp_path, replicas=2, nodes=0, **settings) as farm,
            psycopg.connect(os.environ["FARM_DATABASE_URL"], autocommit=True) as admin,
        ):
            one, other = farm.replicas
            leaving, staying = (sign_in(one, Origin=one.url) for _ in range(2))
            assert is_let_in(other, leaving)
            ask(other, "DELETE", "/v1/session", leaving).raise_for_status()
            assert not is_let_in(one, leaving)

            admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
            drop = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s"
            admin.execute(drop, [name])
            until(lambda: ask(one, "GET", "/v1/status", staying).json()["stale"])
            assert not is_let_in(one, leaving)
            refused = ask(one, "DELETE", "/v1/session", staying)
            assert (refused.status_code, "Set-Cookie" in refused.headers) == (503, False)
