from datetime import date

import numpy as np
import polars as pl
import pytest
from onnx import TensorProto

from fl_metrics.model.calendar import calendar_part
from fl_metrics.model.onnx_file import run_graph, time_part
from fl_metrics.onnx_graph import Graph


@pytest.mark.parametrize(
    "zone", ["UTC", "Europe/Berlin", "America/Santiago", "Asia/Kathmandu", "Australia/Lord_Howe"]
)
def test_every_full_hour_and_the_millisecond_before_agree_with_the_calendar(zone):
    hours = pl.datetime_range(date(1973, 1, 1), date(2100, 1, 1), "7h", time_zone="UTC", eager=True)
    times = pl.concat([hours, hours.dt.offset_by("-1ms")]).append(pl.Series([None]))
    days, local = (times.dt.epoch("us") / 86_400e6).to_numpy(), times.dt.convert_time_zone(zone)
    for part, expected in (("hour", local.dt.hour()), ("weekday", local.dt.weekday() - 1)):
        np.testing.assert_array_equal(calendar_part(days, part, zone), expected.cast(float))
        graph = Graph()
        whole = graph.apply("Cast", time_part(graph, "features", part, zone), to=TensorProto.DOUBLE)
        in_file = run_graph(graph.scores(whole), days[:, None])
        np.testing.assert_array_equal(in_file.ravel(), expected.fill_null(-1))
