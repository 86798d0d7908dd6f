"""Where metrics and spans go: the run store, OTLP, or someone else's providers."""
