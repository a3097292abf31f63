"""Nnwdaf_MLModelTraining (TS 29.520), and what its vendor member carries.

The standard's `statusReport`, with a participant's own accuracy, is neither sent nor read.
"""

from typing import Any

from pydantic import BaseModel, Field

from fl_metrics.secure_sum.masking import SignedKey
from infra.config.base import Id, Name
from infra.config.horizontal import HorizontalStudy
from infra.roles import Role
from infra.sbi.message import Message, Text, Uinteger

SUBSCRIPTIONS = "/nnwdaf-mlmodeltraining/v1/subscriptions"
TRAININGS = "/nwfed/v1/trainings"  # Under a subscription's id: its query, report and masked part.
SCORINGS = "/nwfed/v1/scorings"  # Takes a model file, to score a dataset with.


class EventSubscription(Message):
    mLEvent: Text
    mLEventFilter: dict[str, Any]


class FileAddress(Message):
    mLModelUrl: Text


class ModelInfo(Message):
    event: Text | None = None
    mLFileAddr: FileAddress


class ReportInfo(Message):
    maxResTime: Uinteger | None = None


class TrainSubscription(Message):
    mLEventSubscs: list[EventSubscription] = Field(min_length=1)
    notifUri: Text
    notifCorreId: Text
    mlCorreId: Id
    mLAccChkFlg: bool | None = None
    mLTrainRepInfo: ReportInfo | None = None


class TrainPatch(Message):
    roundInd: Uinteger
    mLModelInfos: list[ModelInfo] | None = None


class TrainNotification(Message):
    notifCorreId: Text
    mlCorreId: Text | None = None
    roundInd: Uinteger | None = None
    mLModelInfos: list[ModelInfo] | None = None
    termTrainReq: Text | None = None


class UnsubscribeInfo(Message):
    termCause: Text


class TrainingTerms(BaseModel):
    """In a subscription."""

    study: Name
    settings: HorizontalStudy
    groups: tuple[tuple[Role, ...], ...]


class Offer(BaseModel):
    """In the answer to a subscription: the key for the first sum."""

    subscription: Id
    key: SignedKey


class AggregationAttempt(BaseModel):
    """In a PATCH: the keys of the roster, for one try at summing the answers to the query."""

    attempt: Id
    keys: list[SignedKey]


class Failure(BaseModel):
    status: int
    cause: str
    detail: str
    file: str | None = None


class Report(BaseModel):
    """In a notification: the key for the next sum once the masked part is ready, or why not."""

    attempt: Id
    outcome: SignedKey | Failure
    bytes_sent: int = 0  # To other members. It follows from the model, and not from our rows.


def model_at(analytics_id: str, url: str) -> list[ModelInfo]:
    return [ModelInfo(event=analytics_id, mLFileAddr=FileAddress(mLModelUrl=url))]
