import threading

import pytest

from flows.services.supervisor import is_up, running
from infra.config.project import load
from infra.roles import Kind


@pytest.mark.slow
def test_a_service_that_an_inner_block_starts_ends_with_the_outer_one(tmp_path):
    (config := tmp_path / "nwfed.toml").write_text("[nrf]\n")
    nrf = (project := load(config)).role(Kind.NRF)

    def call():
        with running(project, [nrf]):
            pass

    with running(project, []):
        (inner := threading.Thread(target=call)).start()
        inner.join(60)
        assert not inner.is_alive() and is_up(project, nrf)
    assert not is_up(project, nrf)
