"""`nwfed up` at a partner, which runs one participant and no Prefect."""

import pytest

from infra.storage.files import write_private
from tests.product.driver import Up
from tests.support import free_ports, until

PARTNER = """
[coordinator]
organisation = "shop"
address = "https://127.0.0.1:{}"

[participants.shop]
organisation = "shop"
listen = "127.0.0.1:{}"
datasets.d.path = "d.csv"
"""


@pytest.mark.slow
def test_a_role_moves_to_the_port_that_the_file_now_gives_it(tmp_path):
    coordinator, first, second = free_ports(3)
    config, address = tmp_path / "nwfed.toml", tmp_path / ".nwfed/participant-shop/address"
    config.write_text(PARTNER.format(coordinator, first))
    with Up(tmp_path) as up:
        write_private(config, PARTNER.format(coordinator, second).encode())
        until(lambda: address.exists() and address.read_text().endswith(f":{second}"))
    assert up.log.read_text().count("The file has changed. Running: participant shop") == 1
