"""Totals of kernels and operators: by class, shape, module, rollout and blocking call."""
