"""The subscribers whom a subscription names."""

from fl_metrics.anlf.analytics.messages import EventSubscription, NnwdafEventsSubscription


def named_ues(body: NnwdafEventsSubscription) -> set[str]:
    return {ue for event in body.eventSubscriptions for ue in _named(event)}


def without_ues(body: NnwdafEventsSubscription, ues: set[str]) -> NnwdafEventsSubscription | None:
    """An event that loses all of its subscribers goes, since it would then be about anyone."""
    events = []
    for event in body.eventSubscriptions:
        if (target := event.tgtUe) is None or ues.isdisjoint(_named(event)):
            events.append(event)
        elif not ues.issuperset(_named(event)):
            rest = {
                name: [ue for ue in listed or [] if ue not in ues] or None
                for name, listed in (("supis", target.supis), ("gpsis", target.gpsis))
            }
            events.append(event.model_copy(update={"tgtUe": target.model_copy(update=rest)}))
    return body.model_copy(update={"eventSubscriptions": events}) if events else None


def _named(event: EventSubscription) -> list[str]:
    return [*(event.tgtUe.supis or []), *(event.tgtUe.gpsis or [])] if event.tgtUe else []
