#pragma once

#include <map>
#include <set>

#include "fs/backing/backing.hpp"

#include "test/simulation/layer.hpp"

namespace cistern::simulation {

// Paths, and a file's bytes. A directory's path ends with a slash.
using Picture = std::map<std::string, std::string>;

// A backing store in memory, with times in whole seconds, that gives every inode number out again as soon as
// it can, and loses what a client that crashes has not synced.
class MemoryStore {
 public:
  enum class Effect { kNone, kChange };

  // Whoever uses it, and what befalls their calls.
  class Client {
   public:
    virtual ~Client() = default;
    // An error keeps the call from being made.
    virtual Result<> before(Effect effect) = 0;
    [[nodiscard]] virtual bool has_quota() const { return false; }
    // After a change. An error is reported although it has been made.
    virtual Result<> after(std::string_view call, const std::string& name) = 0;
  };

  struct Object {
    Entry attributes;
    uint64_t number = 0;
    std::string bytes;
    std::string synced;
    const Client* writer = nullptr;
    std::map<std::string, std::shared_ptr<Object>> children;
  };
  using ObjectPtr = std::shared_ptr<Object>;

  explicit MemoryStore(bool knows_no_replace);

  Backing connect(Client& client);
  void crash(const Client& client);

  // From outside any job.
  void put(const std::string& path, const std::string& bytes);

  [[nodiscard]] Picture picture(bool with_hidden = false) const;
  // Of one directory at the top.
  [[nodiscard]] Picture picture_of(const std::string& name) const;
  // Whether the files that clients with a quota have written exceed it.
  [[nodiscard]] bool is_over_quota() const;

  ObjectPtr make(mode_t mode);
  static void touch(Object& object);
  const bool no_replace;
  std::optional<uint64_t> quota;

 private:
  std::vector<std::weak_ptr<Object>> objects_;  // by inode number
  // An open object may outlive the store.
  std::shared_ptr<std::set<uint64_t>> free_numbers_ = std::make_shared<std::set<uint64_t>>();
  ObjectPtr root_;
};

}  // namespace cistern::simulation
