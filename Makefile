.PHONY: help run finetune gguf example wheel dist build-docker build-cpu lint references
.PHONY: test test-all test-amdclang test-ecosystem test-examples test-fork test-miopen test-models test-rccl test-rocm7 test-targets

TARGETS := gfx1100 gfx90a
ALL_TARGETS := gfx1100 gfx90a gfx942 gfx1201 gfx1030 gfx1151 gfx906
ROCM7_TARGETS := gfx1100 gfx942 gfx1201
comma := ,
ARCH_LIST = $(subst $() ,$(comma),$(strip $(TARGETS)))
SIMULATED_TEST = cargo xtask sim --arch $(firstword $(TARGETS)) -- cargo xtask test
WITH_ROCM := -- --workspace --features rocm

# These reach the shell in the environment, exactly as they were typed. Make would otherwise expand
# a dollar sign in them, and run what `$(shell ...)` holds. The shell splits ARGS, so it may hold quotes.
VERBATIM := ADAPTER ARCH ARGS COMPARE DATA DTYPE FEATURES MODEL NAME OUT PROMPT SIMULATE STEPS TOKENS TYPE
$(foreach name,$(VERBATIM),$(if $(value $(name)),$(eval override export $(name) := $$(value $(name)))))

help: ## Lists these commands
	@awk -F ':.*## ' '/^[a-z0-9-]+:.*## / { printf "make %-15s %s\n", $$1, $$2 }' $(firstword $(MAKEFILE_LIST))

# `cargo xtask` would be silent while it builds.
run: ## Streams text from a model. Takes MODEL, PROMPT, TOKENS, DTYPE, ADAPTER, COMPARE=1, SIMULATE and ARGS
	@cargo run --package xtask -- run $${PROMPT:+"--prompt=$$PROMPT"} $${MODEL:+"--model=$$MODEL"} \
		$${TOKENS:+"--tokens=$$TOKENS"} $${DTYPE:+"--dtype=$$DTYPE"} $${ADAPTER:+"--adapter=$$ADAPTER"} \
		$${SIMULATE:+"--simulate=$$SIMULATE"} $${COMPARE:+"--compare=$$COMPARE"} -- $(ARGS)

finetune: ## Trains a LoRA adapter. Takes DATA, MODEL, OUT, STEPS, DTYPE, SIMULATE and ARGS
	@cargo xtask finetune $${MODEL:+"--model=$$MODEL"} $${SIMULATE:+"--simulate=$$SIMULATE"} -- \
		$${DATA:+"--data=$$DATA"} $${OUT:+"--output=$$OUT"} $${STEPS:+"--steps=$$STEPS"} \
		$${DTYPE:+"--dtype=$$DTYPE"} $(ARGS)

gguf: ## Converts a model to a GGUF file. Takes OUT, MODEL and TYPE
	@cargo xtask gguf --output="$${OUT:?name the file to write, as in OUT=model.gguf}" \
		$${MODEL:+"--model=$$MODEL"} $${TYPE:+"--type=$$TYPE"}

example: ## Runs one of Candle's examples. Takes NAME, ARGS and FEATURES
	@cargo xtask example "$${NAME:?name an example, as in NAME=bert}" \
		$${FEATURES:+"--features=$$FEATURES"} -- $(ARGS)

wheel: ## Builds the Python package, in target/wheels
	@cargo xtask wheel

dist: ## Packs the fork as a tarball, in target/dist
	@cargo xtask dist

build-docker: ## Builds the Docker image. Takes ARCH
	docker build $${ARCH:+"--build-arg=CANDLE_ROCM_ARCH=$$ARCH"} --tag candle-rocm .

build-cpu: ## Builds the libraries with no ROCm
	cargo build --package candle-core --package candle-nn --package candle-transformers

test-models: ## Holds every model to Transformers, timm or diffusers
	cargo xtask test-models --arch $(ARCH_LIST)

references: ## Writes the tests' stored answers again, with PyTorch
	cargo xtask references

test-ecosystem: ## Tests other people's crates, ONNX, the wheel and llama.cpp with ours
	cargo xtask test-ecosystem

test-examples: ## Compiles all of Candle's examples, and runs some
	cargo xtask test-examples

test-rccl: ## Tests collectives, with RCCL on two and four simulated GPUs
	cargo xtask test-rccl --arch $(ARCH_LIST)

test-fork: ## Builds the fork and its tarball, and installs from each
	cargo test --package xtask --test fork_builds -- --nocapture --test-threads=1

test: test-targets ## Runs the tests on two simulated GPUs
	cargo xtask test-worker

test-all: ## Runs them on all seven
	cargo xtask kernels
	$(MAKE) test TARGETS="$(ALL_TARGETS)"
	$(MAKE) test-miopen TARGETS="$(ALL_TARGETS)"

# Only the testbed's ROCm 7 has MIOpen.
test-miopen: export CANDLE_ROCM_ARCH = $(firstword $(TARGETS))
test-miopen: export CANDLE_ROCM_MIOPEN = on
test-miopen: ## Tests convolutions through MIOpen
	set -e; for target in $(TARGETS); do \
		echo "== $$target"; \
		cargo xtask sim --rocm 7 --arch $$target -- cargo xtask test --test lowering --test rocm_ops \
			--test rocm_setups --only miopen --only conv:: $(WITH_ROCM); \
	done

test-rocm7: export CANDLE_SIM_ROCM = 7
test-rocm7: ## Runs the tests under ROCm 7
	$(MAKE) test TARGETS="$(ROCM7_TARGETS)"
	$(MAKE) test-amdclang

# Kernels from ROCm's clang alone. The log must show that hiprtc did not stand in for them.
test-amdclang:
	mkdir -p target
	cargo xtask sim --arch $(firstword $(TARGETS)) -- sh -c \
		'HIPCC=$$ROCM_PATH/bin/amdclang++ cargo run --features rocm --bin candle-rocm -- check' \
		>target/amdclang.log 2>&1; status=$$?; cat target/amdclang.log; exit $$status
	grep -q 'kernels embedded' target/amdclang.log && ! grep 'first used' target/amdclang.log

# One build serves all the targets. Tests that take minutes and use no GPU run once.
test-targets: export CANDLE_ROCM_ARCH = $(ARCH_LIST)
test-targets: export CANDLE_ROCM_ALLOCATOR = exact
test-targets:
	cargo xtask kernels --arch $(ARCH_LIST)
	set -e; once=; for target in $(TARGETS); do \
		echo "== $$target"; \
		cargo xtask sim --arch $$target --audit -- cargo xtask test $$once $(WITH_ROCM); \
		CANDLE_ROCM_BLAS=on cargo xtask sim --arch $$target -- cargo xtask test --test rocm_ops \
			--only matmul::more_rows --only conv:: $(WITH_ROCM); \
		once="--skip quantized_tests::imatrix_ --skip models_on_the_cpu"; \
	done
	CANDLE_ROCM_ALLOCATOR=caching $(SIMULATED_TEST) --test rocm_ops --test rocm_fusion \
		--only reuse --only programs:: --only models:: $(WITH_ROCM)
	CANDLE_ROCM_FUSION=off $(SIMULATED_TEST) --test rocm_moe $(WITH_ROCM)

lint: ## Runs the formatters and linters
	.ci/lint
