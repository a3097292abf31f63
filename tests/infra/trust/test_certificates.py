import pytest

from infra.errors import InputError
from infra.roles import Kind, Role
from infra.trust.certificates import names


def test_a_host_that_no_certificate_can_name_is_refused_with_the_remedy():
    with pytest.raises(InputError, match=r"'münchen\.example'.*xn--"):
        names(Role("operator", Kind.MTLF, "mtlf"), ["münchen.example"])
