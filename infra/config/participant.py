"""`[participants.NAME]`. One without datasets runs elsewhere."""

import re
from typing import Literal

from pydantic import Field, field_validator

from infra.config.base import Listen, Name, Server
from infra.config.dataset import Dataset

Engine = Literal["ecdh", "oprf"]


class Participant(Server):
    organisation: Name
    datasets: dict[Name, Dataset] = Field(default_factory=dict)
    engines: tuple[Engine, ...] = Field(("ecdh", "oprf"), min_length=1)
    dask: str | None = None
    h2c_listen: Listen | None = None  # For the notifications of an SMF in a lab core.

    @field_validator("dask")
    @classmethod
    def _is_a_scheduler(cls, address: str) -> str:
        # Dask hangs on an address that it cannot parse.
        port = re.fullmatch(r"(?:tcp|tls)://(?:[\w.-]+|\[[0-9a-fA-F:.]+\]):([0-9]{1,5})", address)
        if not port or int(port[1]) > 65535:
            raise ValueError('write the address of a scheduler, such as "tls://host:8786"')
        return address

    @property
    def is_remote(self) -> bool:
        return not self.datasets
