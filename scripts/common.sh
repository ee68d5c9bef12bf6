# Shared by the scripts here. Leaves the shell in the project's root.
set -eu
cd "$(dirname "$0")/.."
python=.venv/bin/python
foreign_tests="oclgrind or foreign_builds or emulated_variants or vendor_detection or on_the_stand_in or test_stand_in.py"

# Compiling kernels is most of the work, and LLVM is quicker at it in huge pages.
export GLIBC_TUNABLES=${GLIBC_TUNABLES:-glibc.malloc.hugetlb=1:glibc.malloc.top_pad=67108864}

# Installs Debian or Ubuntu packages that are not there yet.
system_install() {
    installed=$(dpkg-query -W -f '${Status}\n' "$@" 2>/dev/null | grep -c 'ok installed' || true)
    if [ "$installed" -ge $# ]; then return; fi
    if ! command -v apt-get >/dev/null; then
        echo "Install your system's equivalent of these packages, then run this again: $*" >&2
        exit 1
    fi
    echo "Installing with apt: $*"
    as_root=
    [ "$(id -u)" = 0 ] || as_root=sudo
    $as_root apt-get update -qq
    $as_root env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$@"
}
