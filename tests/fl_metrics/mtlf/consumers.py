"""An outside consumer of the MTLF."""

from infra.roles import Kind
from tests.fl_metrics.network import guest


def listing(*addresses, more=""):
    return f"[mtlf.consumers.lab]\ncallbacks = {list(addresses)}\n{more}"


def consumer(cluster, name="lab"):
    return guest(cluster, name).sbi(cluster.role(Kind.MTLF))
