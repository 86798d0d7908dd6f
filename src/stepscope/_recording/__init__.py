"""Events become steps, and steps become metrics and sampled traces, in any framework."""
