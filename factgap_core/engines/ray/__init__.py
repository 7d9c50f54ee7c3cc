"""A local engine on each of Ray's workers."""
