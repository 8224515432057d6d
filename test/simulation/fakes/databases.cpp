#include "test/simulation/fakes/databases.hpp"

#include <dlfcn.h>

namespace {

// RocksDB syncs a log only if its file says that any thread may.
class SyncedAnywhere final : public rocksdb::EnvWrapper {
 public:
  using EnvWrapper::EnvWrapper;

  rocksdb::Status NewWritableFile(const std::string& name, std::unique_ptr<rocksdb::WritableFile>* file,
                                  const rocksdb::EnvOptions& options) override {
    rocksdb::Status status = target()->NewWritableFile(name, file, options);
    if (status.ok()) *file = std::make_unique<File>(std::move(*file));
    return status;
  }

 private:
  struct File final : rocksdb::WritableFileWrapper {
    explicit File(std::unique_ptr<WritableFile> file)
        : WritableFileWrapper(file.get()), owned(std::move(file)) {}
    [[nodiscard]] bool IsSyncThreadSafe() const override { return true; }

    std::unique_ptr<WritableFile> owned;
  };
};

rocksdb::Env* environment_in_memory = nullptr;

}  // namespace

// Takes the place of the library's own.
rocksdb::Env* rocksdb::Env::Default() {
  static const auto real = reinterpret_cast<Env* (*)()>(::dlsym(RTLD_NEXT, "_ZN7rocksdb3Env7DefaultEv"));
  return environment_in_memory != nullptr ? environment_in_memory : real();
}

namespace cistern::simulation {

DatabasesInMemory::~DatabasesInMemory() { environment_in_memory = nullptr; }

void DatabasesInMemory::begin_file_system() {
  // So that this one is not laid over the last.
  environment_in_memory = nullptr;
  std::unique_ptr<rocksdb::Env> memory(rocksdb::NewMemEnv(rocksdb::Env::Default()));
  environment_in_memory =
      file_systems_.emplace_back(std::make_unique<SyncedAnywhere>(std::move(memory))).get();
}

}  // namespace cistern::simulation
