"""The engine for any OpenAI-compatible server, and what is known of each kind."""
