"""What the listed bindings and the enrolling datasets give the vault, as hashes in memory."""

from collections import defaultdict

import polars as pl

from idm import bindings
from idm.clock_offset import DRIFT_SECONDS, SAMPLE, SHIFTS
from idm.identifiers import KINDS, TEMPORARY, prefix, prefix_length
from infra.config.dataset import STABLE_TYPES, BindingsFile
from infra.data.identifiers.canonical import canonical
from infra.data.parsing.clocks import Clock, require_same_clock
from infra.findings import Finding


class BindingsIndex:
    def __init__(self, *, has_all_bindings: bool) -> None:
        self.has_all_bindings, self.has_all_enrolled = has_all_bindings, True
        self.clocks: dict[str, Clock] = {}  # Of each temporary type.
        self._parts: defaultdict[str, list[pl.DataFrame]] = defaultdict(list)
        self._prefix_lengths: set[int] = set()

    def read(self, entry: BindingsFile, finding: Finding) -> None:
        finding.rows, names = 0, set[str]()
        for file, part in bindings.each_file(entry):
            with finding.recording():
                self._bind(frame := bindings.check(bindings.read(file, part), file))
                for kind in (kind for kind in TEMPORARY if kind in frame):
                    for clock in (
                        frame["clock"].filter(frame[kind].is_not_null()).drop_nulls().unique()
                    ):
                        require_same_clock(kind, clock, self.clocks.setdefault(kind, clock))
                finding.rows += frame.height
                names.update(frame.columns)
        shown = ", ".join(name for name in bindings.COLUMNS if name in names)
        finding.lines += [f"{finding.rows:,} rows of {shown}"] if shown else []

    def enrol(self, kind: str, fingerprints: pl.DataFrame | None) -> None:
        """None for a dataset that could not be read here."""
        self.has_all_enrolled &= fingerprints is not None
        if fingerprints is not None:
            self._parts[kind].append(fingerprints.select("key"))

    def _bind(self, frame: pl.DataFrame) -> None:
        holder = pl.coalesce(kind for kind in STABLE_TYPES if kind in frame).hash().alias("holder")
        for kind in (kind for kind in KINDS if kind in frame):
            scope = "namespace" if kind == "app" else None if kind in STABLE_TYPES else "scope"
            scopes = [pl.col(scope).alias("scope")] if scope and scope in frame else []
            held = [] if kind in STABLE_TYPES else [pl.col("start", "end"), holder]
            ids = frame.select(*scopes, *held, value=kind).drop_nulls("value")
            self._parts[kind].append(
                ids.with_columns(_key(ids)).drop("scope", "value", strict=False)
            )
            if kind == "ipv6":
                self._prefix_lengths.update(ids.select(prefix_length().unique()).to_series())

    def fingerprints(self, kind: str, ids: pl.DataFrame) -> pl.DataFrame:
        """`key` and any `time` of the usable rows: enough to count matches, in little memory."""
        ids = ids.drop_nulls("value")
        keys = ids.select(_key(ids)).to_series()
        for length in sorted(self._prefix_lengths) if kind == "ipv6" else ():  # The longest wins.
            prefixes = ids.with_columns(prefix(length))
            wider = prefixes.select(_key(prefixes)).to_series()
            keys = wider.zip_with(self._holds(kind, wider), keys)
        return pl.DataFrame([keys, *([ids["time"]] if "time" in ids else [])])

    def has(self, kind: str) -> bool:
        return kind in self._parts

    def among(self, kind: str, ids: pl.DataFrame) -> pl.DataFrame:
        return ids.filter(self._holds(kind, ids["key"])) if self.has(kind) else ids.clear()

    def shared(self, kind: str, ids: pl.DataFrame) -> int:
        """How many rows bear a temporary identifier that had several holders."""
        holders = self._bindings(kind, ids).group_by("key").agg(pl.col("holder").n_unique())
        return ids.join(holders.filter(pl.col("holder") > 1), on="key", how="semi").height

    def unheld(self, kind: str, ids: pl.DataFrame, tolerance: float) -> tuple[int, dict[int, int]]:
        """The size of a sample, and how much of it is nobody's at each shift of its times."""
        sample = ids.sample(min(SAMPLE, ids.height), seed=0)
        slack = round(max(tolerance, DRIFT_SECONDS) * 1e6)
        spans = self._bindings(kind, sample)
        # Of two with one start, the later in this order counts: it closes the open one.
        spans = spans.sort("start", "end", descending=[False, True])
        tried = sample.join(pl.DataFrame({"shift": SHIFTS}), how="cross")
        allowance = pl.when(pl.col("shift") == 0).then(slack).otherwise(0).cast(pl.Int64)
        moved = pl.col("time").dt.epoch("us") + pl.col("shift") * 60_000_000
        tried = tried.with_columns(moved + allowance)
        tried = tried.sort("time").join_asof(
            spans, left_on="time", right_on="start", by="key", check_sortedness=False
        )
        missed = (pl.col("time") - 2 * allowance >= pl.col("end")).fill_null(True).sum()
        return sample.height, dict(tried.group_by("shift").agg(missed).iter_rows())

    def _holds(self, kind: str, keys: pl.Series) -> pl.Series:
        return keys.is_in(pl.concat(part["key"] for part in self._parts[kind]).implode())

    def _bindings(self, kind: str, ids: pl.DataFrame) -> pl.DataFrame:
        return pl.concat(self._parts[kind]).join(ids, on="key", how="semi")


def _key(ids: pl.DataFrame) -> pl.Expr:
    scope = pl.col("scope").fill_null("") if "scope" in ids else pl.lit("")
    return pl.concat_str(scope, canonical(ids["value"]), separator="\0").hash().alias("key")
