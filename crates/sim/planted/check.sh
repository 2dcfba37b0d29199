#!/usr/bin/env bash
# Plants each bug in a copy of the tree, and fails unless the simulation finds it.
set -euo pipefail
root=$(cd "$(dirname "$0")/../../.." && pwd)
work=$root/target/planted
mkdir -p "$work"
rm -rf "$work/crates"
cp -R "$root/Cargo.toml" "$root/Cargo.lock" "$root/crates" "$work"
cd "$work"
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$work/target} CARGO_PROFILE_RELEASE_INCREMENTAL=true
# Each patch needs a build of its own, and link-time optimization would take most of the time.
export CARGO_PROFILE_RELEASE_LTO=off CARGO_PROFILE_RELEASE_CODEGEN_UNITS=16

for bug in "$root"/crates/sim/planted/*.patch; do
    name=$(basename "$bug" .patch)
    patch --silent --no-backup-if-mismatch -p1 <"$bug"
    cargo build --quiet --release -p zooka-sim --example simulate
    found=$("$CARGO_TARGET_DIR/release/examples/simulate" || true)
    if ! seed=$(grep -m1 '^seed .* fails' <<<"$found"); then
        echo "$name: no seed fails, so the simulation misses this bug" >&2
        exit 1
    fi
    echo "$name: $seed"
    patch --silent --no-backup-if-mismatch -p1 --reverse <"$bug"
done
