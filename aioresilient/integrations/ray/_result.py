"""Lets pickles load that name the results under this module."""

from aioresilient._cluster.result import ClusterResult, NodeResult

__all__ = ["ClusterResult", "NodeResult"]
