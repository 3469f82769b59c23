set positional-arguments

[private]
default:
    @"{{ just_executable() }}" --list --unsorted

# Build the clathra command
build:
    cargo build --release --workspace

# Make one static clathra, with its completions and manual pages: [DIRECTORY]
dist *directory:
    runtime/dist.sh "$@"

# Run the tests, or those whose names contain a word
test *arguments:
    cargo test --release --workspace -- "$@"

# The quick loop: run the C tests whose names contain a word, on a development build without SGX
try *arguments:
    cargo test -p clathra --no-default-features --features command --test conformance -- "$@"

# Compare real programs under Clathra and on Linux: [--quick] [PATTERN]
conformance *arguments: build
    CLATHRA="${CLATHRA:-{{ built }}}" conformance/suites/run.py "$@"

# Run a built Linux Test Project: DIRECTORY [PATTERN]
ltp *arguments: build
    CLATHRA="${CLATHRA:-{{ built }}}" conformance/suites/ltp.py "$@"

# Convert and run the examples in a checkout of Gramine: DIRECTORY
gramine *arguments: build
    CLATHRA="${CLATHRA:-{{ built }}}" conformance/suites/gramine.py "$@"

# Run stress-ng for ten minutes, and watch the kernel's heap: [--minutes N] [STRESSOR...]
stress *arguments: build
    CLATHRA="${CLATHRA:-{{ built }}}" conformance/suites/stress.py "$@"

# On a machine with SGX: run in real enclaves what the other recipes run on the simulator
sgx-hardware: build
    CLATHRA_TEST_SGX=hardware cargo test --release --workspace --features clathra/aesm
    CLATHRA_TEST_SGX=hardware CLATHRA="${CLATHRA:-{{ built }}}" conformance/suites/run.py '^(enclave|edp)::'

# Measure Clathra beside Linux and its peers: [--rounds N] [--without PEER] [ROW...]
bench *arguments:
    cargo bench --workspace --bench speed -- --chart "$PWD/docs/speed.svg" "$@"

# Run the fuzz targets, or those named, for so many seconds each
fuzz seconds='600' *targets:
    conformance/fuzz/run.sh "$@"

# Rewrite the compatibility page from the system call table
compatibility:
    CLATHRA_REWRITE_DOCS=1 cargo test --release --workspace --test compatibility

# Format the Rust and C sources
format:
    cargo fmt --all
    cargo fmt --manifest-path conformance/fuzz/Cargo.toml
    git ls-files -z '*.c' '*.h' | xargs -0 clang-format -i

# Run everything that CI runs
ci:
    .ci/run

[private]
built := '$(cargo metadata --no-deps --format-version 1 | grep -Po "\"target_directory\":\"\K[^\"]+")/release/clathra'
