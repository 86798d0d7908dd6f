"""The `Runtime`, and what it takes to live in someone else's process."""
