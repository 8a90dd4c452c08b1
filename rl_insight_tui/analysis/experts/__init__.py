"""How evenly tokens went to the experts of each MoE layer."""
