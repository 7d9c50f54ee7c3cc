"""A trained model as other programs need it: transformers and vLLM, Ollama, llama.cpp and the Hub."""
