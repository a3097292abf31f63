import pytest
from cyclopts import CycloptsError

from flows.cli import app


@pytest.mark.parametrize(
    "command",
    [
        "idm destroy churn",
        "idm reveal churn --key-version",
        "models promote churn",
        "run predict churn --model-version",
    ],
)
def test_a_version_is_never_rounded(command):
    assert 2 in app.parse_args(f"{command} 2")[1].arguments.values()
    with pytest.raises(CycloptsError, match="not a whole number"):
        app.parse_args(f"{command} 1.6", exit_on_error=False, print_error=False)
