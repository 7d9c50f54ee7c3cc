"""The engines that hold weights in this process: transformers with factgap's fast paths, and vLLM."""
