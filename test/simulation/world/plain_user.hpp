#pragma once

#include "test/simulation/fakes/memory_store.hpp"

namespace cistern::simulation {

// A program that uses a store directly. Nothing befalls its calls. A directory's path ends with a slash.
class PlainUser final : public MemoryStore::Client {
 public:
  explicit PlainUser(MemoryStore& store) : backing_(store.connect(*this)) {}

  // In place, if the file is there.
  Result<> write(const std::string& path, const std::string& bytes) const;
  // By a rename.
  Result<> replace(const std::string& path, const std::string& bytes) const;
  Result<> append(const std::string& path, const std::string& bytes) const;
  Result<> touch(const std::string& path) const;
  Result<> make_directory(const std::string& path) const;
  Result<> link(const std::string& from, const std::string& to) const;
  Result<> rename(const std::string& from, const std::string& to) const;
  Result<> remove(const std::string& path) const;

  Result<> before(MemoryStore::Effect /*effect*/) override { return {}; }
  Result<> after(std::string_view /*call*/, const std::string& /*name*/) override { return {}; }

 private:
  struct Name {
    BackingFile directory;
    std::string last;
  };
  [[nodiscard]] Result<Name> resolve(const std::string& path) const;

  Backing backing_;
};

}  // namespace cistern::simulation
