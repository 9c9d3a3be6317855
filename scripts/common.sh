# shellcheck shell=bash
# What the scripts share. Progress goes to standard error, so that scripts/run prints only the answer.

set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/caravan
preset=${CARAVAN_PRESET:-release}
build=$root/build/$preset

fail() {
  echo "$(basename "$0"): $*" >&2
  exit 1
}

# apt_as_root ARGUMENT...
apt_as_root() {
  local as_root=()
  if ((EUID != 0)); then as_root=(sudo); fi
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=300 "$@" </dev/null >&2
}

update_package_lists() {
  apt_as_root update || echo "Some package lists could not be updated; using those that are here" >&2
}

# install_packages PACKAGE...: installs those that are missing. Only that needs root.
install_packages() {
  if ! command -v dpkg-query >/dev/null; then
    echo "This is not Debian or Ubuntu; assuming that the equivalents of these are installed: $*" >&2
    return
  fi
  local package missing=()
  for package; do
    [[ $(dpkg-query -W -f '${db:Status-Status} ' "$package" 2>/dev/null) =~ (^| )installed ]] || missing+=("$package")
  done
  ((${#missing[@]} > 0)) || return 0
  ((EUID == 0)) || command -v sudo >/dev/null || fail "packages are missing; as root, run: apt-get install ${missing[*]}"
  echo "Installing ${missing[*]}" >&2
  update_package_lists
  apt_as_root install -y --no-remove --no-install-recommends "${missing[@]}" ||
    fail "cannot install packages; as root, run: apt-get install ${missing[*]}"
}

# Debian 12's default Boost is 1.74.
boost=libboost-dev
if grep -qsx VERSION_CODENAME=bookworm /etc/os-release; then boost=libboost1.81-dev; fi

# shellcheck disable=SC2034 # the scripts use it
build_packages=(
  "$boost"
  ca-certificates
  ccache
  cmake
  g++
  libabsl-dev
  libbenchmark-dev
  libcli11-dev
  libcurl4-openssl-dev
  libedit-dev
  libfmt-dev
  libgmock-dev
  libgrpc++-dev
  libgtest-dev
  libhwloc-dev
  libpcre2-dev
  libprotobuf-dev
  libspdlog-dev
  libssl-dev
  libutf8proc-dev
  libxxhash-dev
  libyaml-cpp-dev
  ninja-build
  nlohmann-json3-dev
  pkgconf
  prometheus-cpp-dev
  protobuf-compiler
  protobuf-compiler-grpc
)

# With these, CPack works out a package's dependencies.
# shellcheck disable=SC2034
packaging_packages=(dpkg-dev file)

# use_python_packages FILE: puts first on the PATH a Python environment that has the requirements in FILE.
use_python_packages() {
  local venv
  venv=$cache/venv-$({ python3 --version && cat "$1"; } | sha256sum | cut -c1-16)
  mkdir -p "$cache"
  (
    flock 9
    [[ -e $venv/complete ]] && exit
    echo "Installing the Python packages of ${1#"$root"/}" >&2
    python3 -m venv --clear "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check -r "$1" >&2
    touch "$venv/complete"
  ) 9>"$venv.lock"
  PATH=$venv/bin:$PATH
}

# A job for each core, but no more than one for each 1.5 GB of free memory, which the largest files need.
job_count() {
  local bytes limit file
  bytes=$(($(sed -n 's/^MemAvailable: *\([0-9]*\) kB/\1/p' /proc/meminfo) * 1024))
  for file in /sys/fs/cgroup/memory.max /sys/fs/cgroup/memory/memory.limit_in_bytes; do
    if [[ -r $file ]] && limit=$(<"$file") && [[ $limit != max ]] && ((limit < bytes)); then bytes=$limit; fi
  done
  local jobs=$((bytes / 1500000000)) cores
  cores=$(nproc)
  echo "${CARAVAN_JOBS:-$((jobs < 1 ? 1 : jobs < cores ? jobs : cores))}"
}

# Once is enough: Ninja runs CMake again when it must.
configure() {
  [[ -e $build/build.ninja ]] || cmake -S "$root" --preset "$preset" --log-level=WARNING >&2
}

# build_targets TARGET...
build_targets() {
  configure
  cmake --build "$build" --parallel "$(job_count)" --target "$@" </dev/null >&2
}
