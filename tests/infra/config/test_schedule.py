"""cronsim checks a cron line, but Prefect runs it."""

import pytest
from pydantic import ValidationError

from infra.config.base import Study


def scheduled(line):
    return Study(datasets=["a.rows", "b.rows"], schedule=line).schedule


@pytest.mark.parametrize(
    "line", ["0 3-3 * * *", "0 03-3 * * *", "0 3 * * mon-MON", "0 3 * * 1#2,3", "0 3 L/2 * *"]
)
def test_a_line_that_prefect_would_misread_or_reject_is_refused(line):
    with pytest.raises(ValidationError, match="write five cron fields"):
        scheduled(line)


@pytest.mark.parametrize("line", ["0/15 1-11 * * *", "0 3 2-22,L * *", "0 3 * * 1#1,5#3"])
def test_ranges_steps_and_nth_weekdays_are_accepted(line):
    assert scheduled(line) == line
