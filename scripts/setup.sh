# Packages and builds, for ./dev. Messages go to stderr, as stdout is the program's.

# Another release formats and warns a little differently.
llvm=${BATON_LLVM:-22}

# Succeeds if $1 is here: a header, a Python module, a file or a program.
is_present() {
  case $1 in
    *.h | *.hpp) echo "#if !__has_include(<$1>)"$'\n#error\n#endif' | c++ -E -x c++ - &>/dev/null ;;
    python:*) "$(test_python)" -c "import ${1#python:}" &>/dev/null ;;
    /*) compgen -G "$1" >/dev/null ;;
    *) command -v "$1" >/dev/null ;;
  esac
}

# The distribution's modules are for its own Python, which may not be the first on PATH.
test_python() {
  python3 -c 'import numpy, pytest' &>/dev/null && echo python3 || echo /usr/bin/python3
}

# Each argument is THING=PACKAGE. Installs the packages of the things that are missing.
require() {
  local pair missing=() answer=y as_root=()
  for pair in "$@"; do
    is_present "${pair%=*}" || missing+=("${pair#*=}")
  done
  ((${#missing[@]})) || return 0
  if ! command -v apt-get >/dev/null; then
    echo "Install these, or what your distribution calls them: ${missing[*]}" >&2
    return 1
  fi
  if [[ -t 0 ]]; then
    read -rp "Install ${missing[*]}? [Y/n] " answer
  fi
  [[ ${answer:-y} == [yY]* ]] || return 1
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get -qq update >&2 &&
    "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
      apt-get -qq install --no-install-recommends "${missing[@]}" >&2
}

require_build_packages() {
  require c++=g++ cmake=cmake ninja=ninja-build boost/version.hpp=libboost-dev \
    spdlog/spdlog.h=libspdlog-dev CLI/CLI.hpp=libcli11-dev nlohmann/json.hpp=nlohmann-json3-dev
  # Optional, and of use only where there is a systemd.
  if command -v systemctl >/dev/null; then
    require systemd/sd-daemon.h=libsystemd-dev || true
  fi
}

# configure FOLDER [CMAKE OPTIONS]
configure() {
  local folder=$1
  shift
  # The toolkit's usual place is not on PATH by default.
  PATH=$PATH:/usr/local/cuda/bin cmake -S "$root" -B "$folder" -G Ninja --log-level=NOTICE "$@" |
    sed '/^-- /d' >&2
}

build_command() {
  require_build_packages
  configure "$build"
  cmake --build "$build" --target baton_command >&2
}

configure_everything() {
  require_build_packages
  require gtest/gtest.h=libgtest-dev
  configure "$build" -DBATON_DEVELOP=ON
}

build_everything() {
  configure_everything
  cmake --build "$build" >&2
}
