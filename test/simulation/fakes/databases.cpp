#include "test/simulation/fakes/databases.hpp"

#include <dlfcn.h>
#include <rocksdb/env.h>

namespace {

rocksdb::Env* environment_in_memory = nullptr;

}  // namespace

// Takes the place of the library's own.
rocksdb::Env* rocksdb::Env::Default() {
  static const auto real = reinterpret_cast<Env* (*)()>(::dlsym(RTLD_NEXT, "_ZN7rocksdb3Env7DefaultEv"));
  return environment_in_memory != nullptr ? environment_in_memory : real();
}

void cistern::simulation::keep_databases_in_memory() {
  environment_in_memory = rocksdb::NewMemEnv(rocksdb::Env::Default());
}
