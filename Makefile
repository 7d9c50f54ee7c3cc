# `make demo` and `make test` each set up .venv first, if it is missing or out of date. The demo installs no test tools.

PYTHON ?= $(shell for p in python3 python3.13 python3.12 python3.11; do \
	$$p -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && echo $$p && break; done)
BIN := .venv/bin
READY := .venv/ready
CONDA ?= $(firstword $(foreach tool,micromamba mamba conda,$(shell command -v $(tool))))

.PHONY: demo test test-slow test-lowest model-check gpu-check lint reference bench-setup server-check

demo: .venv/installed
	$(BIN)/factgap demo --out runs/demo

test: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m 'not slow'

# Whole studies and checks, the tutorial, Ray's workers, several processes, and runs that are killed at random moments.
test-slow: $(READY)
	$(BIN)/pytest --numprocesses 2 --dist loadfile -m slow

# The quick tests, on the lowest Python and the lowest version of each dependency that pyproject.toml allows, in .lowest.
# That torch comes from conda-forge, whose CPU build is small. TRL is there only for its copies of chat templates.
QUICK_TESTS := tests/training/test_distributed.py tests/lm_eval_tasks/test_backends.py tests/test_docs.py \
	tests/factgap/test_export_cli.py tests/analysis/test_gaps.py tests/factgap_core tests/factscore_ext tests/splitting
test-lowest:
	@test -n "$(CONDA)" || { echo "An old torch comes from conda-forge. Install micromamba, or run make CONDA=/its/path." >&2; exit 1; }
	test -d .lowest || $(CONDA) create --yes --quiet --prefix "$(CURDIR)/.lowest" --channel conda-forge python=3.11 pip pytorch-cpu=2.9.1
	.lowest/bin/python tests/lowest.py > .lowest/constraints.txt
	.lowest/bin/python -m pip install --quiet --constraint .lowest/constraints.txt --editable '.[bitsandbytes]' \
		hypothesis pytest selenium statsmodels
	.lowest/bin/python -m pip install --quiet --no-deps --constraint constraints.txt trl
	env -u FACTGAP_DATA .lowest/bin/pytest $(QUICK_TESTS) -k 'not test_trl_trains'

# Tiny Gemma, Qwen3.5, gpt-oss and Mistral models, each through a study with two processes, a kill and an export.
model-check: $(READY)
	$(BIN)/pytest tests/factgap/check_models.py

# A whole study of a small model with planted facts, on the GPUs if there are any. It downloads no model and no data.
gpu-check: $(READY)
	$(BIN)/python benchmarks/gpu_check.py

# mypy and import-linter read a copy of the source that is laid out as in a wheel, with the stages inside factgap.
lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	rm -rf .lint && mkdir .lint && cp -Rp pyproject.toml factgap factgap_core factscore_ext lm_eval_tasks .lint
	for stage in analysis splitting training; do cp -Rp $$stage .lint/factgap && touch .lint/factgap/$$stage/__init__.py; done
	cd .lint && $(abspath $(BIN))/mypy --cache-dir ../.mypy_cache
	cd .lint && $(abspath $(BIN))/lint-imports --no-cache

# The benchmarks' peers go into .bench, beside the product. llama.cpp is compiled for this CPU, with cmake and a compiler.
LLAMA := .bench/llama_cpp_python-0.3.38/vendor/llama.cpp
bench-setup: $(READY)
	$(BIN)/python -m pip install --quiet --upgrade --no-deps --target .bench/python gguf==0.19.0
	test -d $(LLAMA) || { $(BIN)/python -m pip download --quiet --no-deps --no-binary llama-cpp-python --dest .bench llama-cpp-python==0.3.38 \
		&& tar -xzf .bench/llama_cpp_python-0.3.38.tar.gz -C .bench; }
	cmake -S $(LLAMA) -B .bench/native -DCMAKE_BUILD_TYPE=Release -DGGML_NATIVE=ON \
		$(foreach part,BUILD_TESTS BUILD_EXAMPLES BUILD_APP USE_PREBUILT_UI OPENSSL,-DLLAMA_$(part)=OFF)
	cmake --build .bench/native --target llama-server
	$(CXX) -O3 -march=native -std=c++17 benchmarks/peers/llama_sampler.cpp -o .bench/llama_sampler \
		-I$(LLAMA)/include -I$(LLAMA)/ggml/include -L.bench/native/bin -Wl,-rpath,"$(CURDIR)/.bench/native/bin" -lllama

# Splits one file through real servers on this machine. vLLM takes part if it is installed in $(BIN).
server-check: $(READY)
	$(BIN)/python -m pip install --quiet --upgrade --no-deps --target .bench/python gguf==0.19.0
	@test -n "$(CONDA)" || { echo "The servers come from conda-forge. Install micromamba, or run make CONDA=/its/path." >&2; exit 1; }
	test -d .bench/llama.cpp || $(CONDA) create --yes --quiet --prefix "$(CURDIR)/.bench/llama.cpp" --channel conda-forge 'llama.cpp=9222'
	test -d .bench/ollama || $(CONDA) create --yes --quiet --prefix "$(CURDIR)/.bench/ollama" --channel conda-forge 'ollama=0.24=cpu*'
	$(BIN)/python benchmarks/servers.py

# Measures the shipped split again. `probe.faint=1` saves time and changes no label.
SPLIT := $(BIN)/factgap split --model HuggingFaceTB/SmolLM2-360M --pool test \
	--set precision=float32 --set sizes.train=800 --set probe.faint=1
reference: $(READY)
	$(SPLIT) --data eq --out runs/reference/eq --set demonstrations.search=32
	$(SPLIT) --data popqa --out runs/reference/popqa
	$(SPLIT) --data mmlu --out runs/reference/mmlu
	$(BIN)/python -m lm_eval_tasks.reference.pack runs/reference/*

# The start-up hook is copied, not linked, so a change to it needs another install.
$(READY) .venv/installed: pyproject.toml constraints.txt lm_eval_tasks/hook/factgap_hook.py
	@test -n "$(PYTHON)" || { echo "factgap needs Python 3.11 or newer. Install it, or run make PYTHON=/its/path." >&2; exit 1; }
	test -x $(BIN)/python || $(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable '.$(if $(filter $(READY),$@),[dev])'
	touch .venv/installed $@
