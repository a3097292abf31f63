import asyncio
import threading

import polars as pl

from infra.runtime.periodic import PeriodicTask


def test_work_goes_on_after_a_panic_whose_text_is_not_logged(caplog):
    calls, repeated = [], threading.Event()

    def step():
        calls.append(None)
        if len(calls) == 1:
            raise pl.exceptions.PanicException("001019876543210")
        repeated.set()
        return 60

    async def serve():
        async with PeriodicTask("sweep", step, longest_pause=0.1).running():
            assert repeated.wait(10)

    asyncio.run(serve())
    assert "sweep: unexpected PanicException" in caplog.text and "0010198" not in caplog.text
