# Installing other people's programs, for the interop tests and the benchmarks. Run from the root.
TOOLS=${TOOLS:-$PWD/target/tools}
mkdir -p "$TOOLS"

# debian FILE_OR_COMMAND:PACKAGE...
debian() {
    local missing=() need sudo=
    for need in "$@"; do
        command -v "${need%:*}" >/dev/null || compgen -G "${need%:*}" >/dev/null || missing+=("${need#*:}")
    done
    ((${#missing[@]})) || return 0
    ((EUID == 0)) || sudo=sudo
    $sudo apt-get update -qq
    $sudo env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}" >/dev/null
}

# conda FOLDER PACKAGE...
conda() {
    local folder=$TOOLS/$1
    shift
    [[ -d $folder/bin ]] && return 0
    command -v micromamba >/dev/null || { echo "installing $* needs micromamba" >&2; return 1; }
    micromamba create -y -q -p "$folder" -c conda-forge "$@"
}

# Puts Python, Java, Go and Node on the PATH. Debian's Go and Node are too old for the examples.
toolchains() {
    debian javac:default-jdk-headless mvn:maven
    python3 -c 'import ensurepip' 2>/dev/null || debian /nonexistent:python3-venv
    command -v go >/dev/null || { conda go-toolchain 'go-nocgo>=1.26' && PATH+=":$TOOLS/go-toolchain/bin"; }
    command -v npm >/dev/null || { conda node-toolchain nodejs && PATH="$TOOLS/node-toolchain/bin:$PATH"; }
}

# Puts a Python on the PATH that has the tests' packages.
python_packages() {
    [[ -x $TOOLS/python/bin/pip ]] || python3 -m venv "$TOOLS/python"
    "$TOOLS/python/bin/pip" install -q --disable-pip-version-check -r tests/interop/requirements.txt
    PATH="$TOOLS/python/bin:$PATH"
}

# Other copies of our crates are all built here, so that their dependencies are built once.
COPIES=$PWD/target/packages

# Cargo takes one copy of our crates for another, so run this before building a different one.
forget_our_builds() {
    # The workspace has already built about half of what the copies depend on.
    if [[ ! -d $COPIES/debug && -d target/debug ]]; then
        mkdir -p "$COPIES/debug"
        cp -a target/debug/{.fingerprint,build,deps} "$COPIES/debug"
    fi
    cargo clean --quiet --target-dir "$COPIES" --package={limiterd,limiter-client,limiter-core,limiter-store}
}

# The commits that count as released, oldest first.
RELEASES=(85216a5 75fb56b)

# release_source COMMIT: prints a folder that holds the source of that release.
release_source() {
    local folder=$TOOLS/releases/$1
    if [[ ! -d $folder ]]; then
        git cat-file -e "$1^{commit}" 2>/dev/null || git fetch --quiet --unshallow || return
        mkdir -p "$folder.part"
        git archive "$1" | tar -x -C "$folder.part" && mv "$folder.part" "$folder" || return
    fi
    echo "$folder"
}

# release_binary COMMIT: prints the path of a debug build of that release.
release_binary() {
    local source
    source=$(release_source "$1") || return
    if [[ ! -x $source.built/bin/limiterd ]]; then
        forget_our_builds || return
        cargo install --quiet --locked --debug --path "$source" --root "$source.built" \
            --target-dir "$COPIES" || return
    fi
    echo "$source.built/bin/limiterd"
}
