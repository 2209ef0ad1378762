"""The simulated node: what a kubelet does to pods, without containers."""
