"""What `nwfed idm` and `nwfed audit` share: a client of the vault, and a subscriber as typed."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from cyclopts import Parameter

from flows.cli.options import DEFAULT_CONFIG, ConfigOption, load
from infra.errors import InputError
from infra.roles import Kind

if TYPE_CHECKING:
    from pydantic import BaseModel

    from idm.client.mapping import VaultClient
    from idm.messages import Identifier
    from infra.node import Node

Model = TypeVar("Model", bound="BaseModel")
_IMSI_DIGITS = 14  # At least.
_PREFIXES = {"supi": ("imsi-", "nai-"), "gpsi": ("msisdn-", "extid-", "+"), "pei": ("imei",)}


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Session:
    config: ConfigOption = DEFAULT_CONFIG
    name: Annotated[
        str | None, Parameter(name="--as", help="Whose certificate to use; by default your login.")
    ] = None

    def node(self, kind: Kind) -> "Node":
        from infra.node import Node

        project = load(self.config)
        return Node.operator(project, kind, project.role(Kind.IDM).organisation, self.name)

    @contextmanager
    def vault(self, kind: Kind, purpose: str | None = None) -> Iterator["VaultClient"]:
        """Starts the vault for the while, if it belongs on this machine and is not up."""
        from flows.services.supervisor import running

        node = self.node(kind)
        with running(node.project, [node.project.role(Kind.IDM)]), closing(node):
            from idm.client.mapping import VaultClient

            yield VaultClient(node, purpose)


@Parameter(name="*")
@dataclass(frozen=True, kw_only=True)
class Spelling:
    type: Annotated[
        str | None, Parameter(help="Such as supi or gpsi; imsi-, + and --region need none.")
    ] = None
    region: Annotated[str | None, Parameter(help="The country of a national phone number.")] = None
    namespace: Annotated[str | None, Parameter(help="Of an app identifier.")] = None
    scope: Annotated[str | None, Parameter(help="Of a temporary identifier.")] = None
    time: Annotated[
        datetime | None,
        Parameter(help="When the subscriber held it, with an offset if the bindings have a zone."),
    ] = None

    def identifier(self, value: str) -> "Identifier":
        from idm.messages import Identifier
        from infra.config.dataset import ALIASES

        shown = (kind for kind, marks in _PREFIXES.items() if value.lower().startswith(marks))
        may_be_imsi = value.isdigit() and len(value) >= _IMSI_DIGITS
        implied = "gpsi" if self.region and not may_be_imsi else None
        if (kind := self.type or next(shown, implied)) is None:
            raise InputError(
                "say what kind of identifier it is, as in --type supi or --type gpsi; "
                "for a phone number in national form, give its country, as in --region DE"
            )
        kind = ALIASES.get(kind, kind)
        return checked(Identifier, **{**vars(self), "type": kind, "value": value})


USUAL, AS_SHOWN = Session(), Spelling()


def checked(model: type[Model], **fields: Any) -> Model:
    """pydantic's own error would quote the input."""
    from pydantic import ValidationError

    try:
        return model.model_validate(fields)
    except ValidationError as error:
        faults = (f"{fault['loc'][0]}: {fault['msg']}" for fault in error.errors())
        raise InputError("; ".join(faults)) from None
