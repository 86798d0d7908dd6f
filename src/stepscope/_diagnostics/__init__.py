"""What looks at a loop from outside: stack samples, stalls and resource readings."""
