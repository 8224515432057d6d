# shellcheck shell=bash disable=SC2034
# For tools/dev: installs a toolchain, and sets `toolchain`, `python`, `cmake_options` and perhaps `conda_prefix`.

original_path=$PATH
cache_home=${XDG_CACHE_HOME:-$HOME/.cache}/cistern

update_package_lists() {
  ((EUID != 0)) || [[ -n ${has_package_lists:-} ]] || apt-get update -qq
  has_package_lists=true
}

# Installs those of the given packages that are missing.
apt_install() {
  local missing=() package as_root=()
  if ! command -v apt-get >/dev/null; then
    echo "tools/dev: there is no apt-get here; install micromamba, or the likes of: $*" >&2
    exit 1
  fi
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || as_root=(sudo)
  "${as_root[@]}" apt-get update -qq
  "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
}

# The helper must be setuid, so it can only be the system's.
need_fuse() {
  command -v fusermount3 >/dev/null || apt_install fuse3
  ((EUID != 0)) || command -v ip >/dev/null || apt_install iproute2
  ((EUID != 0)) || command -v strace >/dev/null || apt_install strace
  ((EUID != 0)) || command -v mkfs.ext4 >/dev/null || apt_install e2fsprogs
  ((EUID != 0)) || command -v nft >/dev/null || apt_install nftables
}

need_squashfs() {
  command -v mksquashfs >/dev/null || apt_install squashfs-tools
  command -v squashfuse >/dev/null || apt_install squashfuse
}

# For the tests of completions and of the man page.
need_shells() {
  command -v zsh >/dev/null || apt_install zsh
  command -v groff >/dev/null || apt_install groff-base
}

# unpack_packages FOLDER PACKAGE...: for those that would start a server or replace the kernel if they were installed.
unpack_packages() {
  local folder=$cache_home/$1 archive
  shift
  [[ $(cat "$folder/packages" 2>/dev/null) != "$*" ]] || return 0
  update_package_lists
  rm -rf "$folder"
  mkdir -p "$folder"
  (cd "$folder" && apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$@")
  for archive in "$folder"/*.deb; do dpkg-deb -x "$archive" "$folder" && rm "$archive"; done
  echo "$*" >"$folder/packages"
}

need_promtool() {
  local package=prometheus
  PATH=$PATH:$cache_home/promtool/usr/bin
  ! command -v promtool >/dev/null && command -v apt-get >/dev/null || return 0
  update_package_lists
  ! apt-cache show promtool >/dev/null 2>&1 || package=promtool
  unpack_packages promtool "$package"
}

# need_guests SERIES...: Debian 12's kernels 6.1 and 6.12, QEMU, and what runs in the guests.
need_guests() {
  local series image
  apt_install qemu-system-x86 busybox-static cpio kmod xz-utils e2fsprogs python3 fuse3 iproute2 nftables \
    libdevmapper1.02.1 libevent-core-2.1-7 libkeyutils1 libsqlite3-0 libtirpc3 libwrap0 netbase acl nfs4-acl-tools
  unpack_packages nfs nfs-kernel-server nfs-common rpcbind libnfsidmap1
  for series in "$@"; do
    [[ ! -e $cache_home/linux-$series/packages ]] || continue
    update_package_lists
    image=linux-image-$series-amd64
    [[ $series != 6.1 ]] || image=linux-image-amd64
    unpack_packages "linux-$series" "$(apt-cache depends "$image" | awk '/Depends: linux-image/ { print $2 }')"
  done
}

# Apptainer, and a Python with Orbax and NumPy.
need_real_programs() { make_environment test/cluster/real/environment.yml "$cache_home/conda-real"; }

# The last release, built once from this repository's history.
need_last_release() {
  local commit=f2791a2 folder
  folder=$cache_home/release-$commit
  export LAST_RELEASE=$folder/build/release
  [[ ! -x $LAST_RELEASE/cistern ]] || return 0
  mkdir -p "$folder"
  git archive "$commit" | tar -x -C "$folder"
  # Else it would put its own environment in the place of this one.
  XDG_CACHE_HOME=$folder/cache CISTERN_BUILD_ROOT=$folder/build "$folder/tools/dev" build
}

need_launchers() { ((EUID != 0)) || apt_install slurmctld slurmd slurm-client munge openmpi-bin; }

# make_environment FILE PREFIX
make_environment() {
  cmp -s "$1" "$2/environment.yml" && return
  rm -rf "$2"
  "$installer" env create --yes --quiet --prefix "$2" --file "$1"
  cp "$1" "$2/environment.yml"
}

# Apart from the toolchain, whose libraries it would hold back.
need_pytorch() {
  [[ $toolchain == conda && -z ${PYTORCH_PYTHON:-} ]] || return 0
  make_environment test/pytorch/environment.yml "$conda_prefix-pytorch"
  export PYTORCH_PYTHON=$conda_prefix-pytorch/bin/python
}

# Their environment also has the Python that draws the plot.
need_peers() {
  [[ $toolchain == conda ]] || return 0
  make_environment test/bench/environment.yml "$conda_prefix-peers"
  export PEERS=$conda_prefix-peers/bin
  python=$PEERS/python
}

set_up_conda() {
  conda_prefix=$cache_home/conda
  make_environment environment.yml "$conda_prefix"
  # Not its sbin, whose fusermount3 is not setuid.
  export PATH=$conda_prefix/bin:$PATH
  python=$conda_prefix/bin/python
  cmake_options=("-DCMAKE_PREFIX_PATH=$conda_prefix" "-DCMAKE_CXX_COMPILER=$conda_prefix/bin/g++" -DCMAKE_LINKER_TYPE=MOLD)
}

set_up_system() {
  # CMake looks for libraries beside all that is on PATH.
  PATH=$(tr : '\n' <<<"$PATH" | grep -v '/cistern/conda/bin$' | paste -sd:)
  # Debian 12's g++ miscompiles coroutines, and its default Boost is too old.
  local boost=libboost-dev
  ! grep -qs bookworm /etc/os-release || boost=libboost1.81-dev
  apt_install clang-19 libclang-rt-19-dev g++ cmake ninja-build pkg-config ccache "$boost" libfuse3-dev libucx-dev \
    librocksdb-dev libfmt-dev libspdlog-dev catch2 libcli11-dev libxxhash-dev nlohmann-json3-dev libsodium-dev \
    libeigen3-dev libgoogle-perftools-dev libhwloc-dev libprotobuf-dev protobuf-compiler \
    python3-pytest python3-pytest-xdist
  python=/usr/bin/python3
  cmake_options=(-DCMAKE_CXX_COMPILER=clang++-19)
}

set_up_toolchain() {
  installer=$(command -v micromamba || command -v mamba || command -v conda || true)
  toolchain=${CISTERN_TOOLCHAIN:-${installer:+conda}}
  toolchain=${toolchain:-system}
  if [[ $toolchain == conda && -n $installer ]]; then
    set_up_conda
  elif [[ $toolchain == system ]]; then
    set_up_system
  else
    echo "tools/dev: CISTERN_TOOLCHAIN must be system, or conda with micromamba, mamba or conda on PATH" >&2
    exit 2
  fi
  # So that another checkout finds the same objects.
  export CCACHE_BASEDIR=$PWD CCACHE_NOHASHDIR=1
}
