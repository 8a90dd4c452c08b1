"""Where a step's time goes: by phase, and in idle gaps with their causes."""
