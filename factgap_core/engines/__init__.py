"""Language models: loading, token ids, and the ways to get answers from one."""
