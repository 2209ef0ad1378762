"""Simulated Volcano 1.15 and YuniKorn 1.9, with the faults of the real ones.

Neither preempts. Of the rules that keep a pod off a node they know selectors, required node affinity, taints
and capacity; not pod affinity, spread constraints or volumes.
"""
