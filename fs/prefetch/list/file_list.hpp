#pragma once

#include <deque>
#include <unordered_map>

#include "fs/backing/backing.hpp"
#include "fs/cache/policy/chunk.hpp"

namespace cistern::fs {

// Millions of paths in the mount, each with its line in the user's file and perhaps a weight.
class FileList {
 public:
  // `path` is from the mount's top, with single slashes. Returns false if the list is full.
  bool add(std::string_view path, uint32_t line, std::optional<float> weight);

  [[nodiscard]] size_t size() const { return items_.size(); }
  [[nodiscard]] uint32_t line(size_t index) const { return items_[index].line; }
  [[nodiscard]] std::string_view name(size_t index) const;
  [[nodiscard]] uint32_t folder(size_t index) const { return items_[index].folder; }
  [[nodiscard]] const std::deque<std::string>& folders() const { return folders_; }
  [[nodiscard]] std::string path(size_t index) const;
  // Empty if none has one. Else 1 for those that have none.
  [[nodiscard]] const std::vector<float>& weights() const { return weights_; }

 private:
  struct Item {
    uint32_t folder;
    uint32_t name_end;
    uint32_t line;
  };

  std::deque<Item> items_;
  std::string names_;
  std::vector<float> weights_;
  std::deque<std::string> folders_;
  std::unordered_map<std::string_view, uint32_t> folder_numbers_;
};

// Without empty names.
Path split_path(std::string_view path);

}  // namespace cistern::fs
