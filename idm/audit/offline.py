"""Verifies an exported log, with no vault and no secret."""

from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.serialization import load_pem_public_key

from idm.audit import chain
from idm.audit.chain import Checkpoint, Verification
from infra.errors import InputError


def read_checkpoint(file: Path) -> Checkpoint:
    try:
        return Checkpoint.model_validate_json(file.read_bytes())
    except ValueError:
        raise InputError(f"{file} is not a checkpoint from `nwfed audit verify --save`") from None


def verify(log: Path, public_key: Path, checkpoint: Checkpoint | None) -> Verification:
    try:
        key = load_pem_public_key(public_key.read_bytes())
    except ValueError:
        key = None
    if not isinstance(key, Ed25519PublicKey):
        raise InputError(f"{public_key} is not a key from `nwfed audit public-key`")
    with log.open("rb", buffering=2**20) as file:
        found = chain.verify(map(bytes.rstrip, file), key, [checkpoint] if checkpoint else [])
    if not found.records:
        raise InputError(f"{log} is not a log from `nwfed audit export`")
    return found
