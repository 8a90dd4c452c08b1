"""Ray's actors and overhead, and what an RLlib trial asked for."""
