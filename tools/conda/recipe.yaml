# For rattler-build; `tools/dev package conda` runs it.
context:
  version: "0.1.0"

package:
  name: cistern
  version: ${{ version }}

source:
  path: ../..

build:
  skip: not linux
  script:
    - cmake -S . -B build -G Ninja ${CMAKE_ARGS} -DBUILD_TESTING=OFF -DCMAKE_BUILD_TYPE=Release
      -DCMAKE_INSTALL_PREFIX="$PREFIX" -DCMAKE_PREFIX_PATH="$PREFIX"
    - cmake --build build --parallel "$CPU_COUNT"
    - cmake --install build --strip

requirements:
  build:
    - ${{ compiler('cxx') }}
    - ${{ stdlib('c') }}
    - cmake
    - ninja
    - pkg-config
  host:
    - libfuse3 3.18.*
    - ucx 1.22.*
    - rocksdb 11.8.* *_default
    - libboost-headers 1.91.*
    - fmt 12.1.*
    - spdlog 1.17.*
    - cli11
    - xxhash
    - nlohmann_json
    - libsodium
    - libhwloc
    - libxml2-devel
    - libiconv
    - libprotobuf
    - libabseil
    - zlib
    - eigen
    - gperftools
  run:
    - rocksdb 11.8.* *_default
    - gperftools

tests:
  - script:
      - test "$(cistern --version)" = "cistern ${{ version }}"
      - cisternd --help

about:
  license: Apache-2.0
  license_file: LICENSE
  summary: A job's own cache and write buffer in front of a shared file system
