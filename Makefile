# Each target installs what it needs.
export PATH := $(PATH):$(HOME)/.cargo/bin:/usr/sbin:/sbin
export PYTHONDONTWRITEBYTECODE := 1

SEEDS ?= 100000
FUZZ_SECONDS ?= 60
NEWEST_SUITE ?= trixie-backports
SCRIPTS = $(shell grep -rlE '^.!/bin/(ba)?sh' .ci scripts packaging initiator-tests)
PYTHON = $(shell find initiator-tests -name '*.py'; grep -rlE '^.!.*python3' scripts)

.PHONY: all demo demo-ceph test test-api test-ceph test-newest-kernel lint compat soak soak-lab planted fuzz bench bench-ceph bench-core bench-failover bench-pauses bench-peer bench-scale footprint package test-package schema

all:
	@scripts/setup build
	cargo build --locked --release -p nvmeofd

demo: all
	@scripts/setup lab
	initiator-tests/lab/vm initiator-tests/lab/demo

demo-ceph: all
	@scripts/setup lab ceph
	initiator-tests/lab/demo-ceph

test:
	@scripts/setup build lab ceph
	cargo test --locked --workspace --tests --no-fail-fast

# Against BlueStore on a file, with cephx and only the caps that docs/ceph.md asks for.
test-ceph:
	@scripts/setup build lab ceph
	LAB_CEPH=durable cargo test --locked --workspace --test lab -- ceph::

# Built as the tests are, so that one build serves both.
test-api:
	@scripts/setup build api
	cargo test --locked --workspace --tests --no-run --quiet
	initiator-tests/api/check

# With ONLY=word, just the tests that have it in their names. Building siw would need the suite's compiler.
test-newest-kernel:
	@scripts/setup build lab
	rm -rf "$${LAB_CACHE:-build/lab}/default@$(NEWEST_SUITE)"
	LAB_SUITE=$(NEWEST_SUITE) initiator-tests/lab/vm 'uname -sr'
	LAB_SUITE=$(NEWEST_SUITE) cargo test --locked --workspace --test lab -- --skip iwarp:: $(ONLY)

lint:
	@scripts/setup build lint
	cargo fmt --check
	cargo clippy --locked --workspace --all-targets -- -D warnings
	scripts/circles
	shellcheck $(SCRIPTS)
	build/lint/bin/ruff check $(PYTHON)
	build/lint/bin/mypy $(PYTHON)

compat:
	@scripts/setup build compat
	python3 initiator-tests/compat/check.py

soak:
	@scripts/setup build
	cargo run --locked -p simulation --example soak -- $(SEEDS)

soak-lab:
	@scripts/setup build lab
	LAB_SOAK=1 cargo test --locked --workspace --test lab -- data::
	LAB_SOAK=1 cargo test --locked --workspace --test lab -- many_queues_authenticate

planted:
	@scripts/setup build bench
	python3 initiator-tests/simulation/planted.py

fuzz:
	@scripts/setup build
	scripts/fuzz $(FUZZ_SECONDS)

# With TARGET=user@machine, between this machine and that one; see docs/sizing.md.
bench: all
	@scripts/setup lab bench
	@mkdir -p build/bench
	$(if $(TARGET),python3,initiator-tests/bench/in-guest) initiator-tests/bench/fabric.py

# With ONLY=instructions, just the counts that are held to a baseline.
bench-core:
	@scripts/setup build bench
	cargo build --locked --release -p simulation --example core --example lockstep
	python3 initiator-tests/bench/core.py $(ONLY)

# With SPDK=folder, beside that build of SPDK; otherwise beside the last release.
bench-peer: all
	@scripts/setup compat
	cargo build --locked --release -p standin -p wire --lib --example tcp_load
	python3 initiator-tests/bench/peer/compare.py $(if $(SPDK),--spdk '$(SPDK)') $(if $(ONLY),--only '$(ONLY)') $(OPTIONS)

# With SPDK=folder, also beside that build's RBD bdev.
bench-ceph: all
	@scripts/setup bench ceph
	cargo build --locked --release -p standin -p wire --lib --example tcp_load
	python3 initiator-tests/bench/peer/ceph.py $(if $(SPDK),--spdk '$(SPDK)') $(OPTIONS)

bench-failover: all
	@scripts/setup ceph
	python3 initiator-tests/bench/failover.py

bench-scale: all
	cargo build --locked --release -p simulation --example scale
	python3 initiator-tests/bench/scale.py
	python3 initiator-tests/bench/volumes.py

bench-pauses: all
	@scripts/setup lab bench
	python3 initiator-tests/bench/pauses.py
	initiator-tests/bench/in-guest initiator-tests/bench/upgrade.py

footprint: all
	@scripts/setup lab bench
	initiator-tests/bench/in-guest initiator-tests/bench/footprint.py

package: all
	@scripts/setup package
	packaging/build-deb

test-package: package
	@scripts/setup lab
	packaging/test

schema: all
	build/release/nvmeofd schema > config/nvmeofd.schema.json
