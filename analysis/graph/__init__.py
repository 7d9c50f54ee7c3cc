"""The paper's graph theory, measured: on a simulated transformer, and on a real study (docs/method.md)."""
