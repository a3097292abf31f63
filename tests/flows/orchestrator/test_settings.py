import os
from unittest import mock
from urllib.request import proxy_bypass_environment

from flows.orchestrator import settings
from infra.config.project import load
from infra.storage.files import write_private


def test_neither_our_server_nor_the_user_s_exceptions_go_through_a_proxy(tmp_path):
    (config := tmp_path / "nwfed.toml").touch()
    write_private(settings.address_file(project := load(config)), b"http://127.0.0.2:4200")
    given = {"HTTP_PROXY": "http://proxy.invalid", "NO_PROXY": "lake.invalid"}
    with mock.patch.dict(os.environ, given, clear=True), settings.applied(project):
        hosts = ("lake.invalid", "127.0.0.2", "other.invalid")
        assert [proxy_bypass_environment(host) for host in hosts] == [True, True, False]
