"""Learning instructions from conversation: rules, reflection, memory and simulated users."""
