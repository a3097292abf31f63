import pytest

from flows.simulation import write_network
from tests.product.driver import Up, processes_of


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    """`nwfed up` on a small simulated network; `up.truth` is what that network really holds."""
    folder = tmp_path_factory.mktemp("network")
    running = Up(folder)
    running.truth = write_network(folder, subscribers=600, seed=5)
    config = folder / "nwfed.toml"
    config.write_text(config.read_text().replace("rounds = 15", "rounds = 4"))
    stray = folder / "stray.db"  # Prefect would take it from the folder that it starts in.
    (folder / ".env").write_text(f"PREFECT_API_DATABASE_CONNECTION_URL=sqlite+aiosqlite:///{stray}")
    with running:
        yield running
    assert not stray.exists()
    assert processes_of(folder) == []
