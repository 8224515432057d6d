#include "fs/prefetch/list/file_list.hpp"

namespace cistern::fs {

bool FileList::add(std::string_view path, uint32_t line, std::optional<float> weight) {
  if (names_.size() + path.size() > UINT32_MAX) return false;
  const size_t name_start = path.rfind('/') + 1;
  const std::string_view folder = path.substr(0, name_start);
  auto known = folder_numbers_.find(folder);
  if (known == folder_numbers_.end()) {
    const uint32_t number = folders_.size();
    known = folder_numbers_.emplace(folders_.emplace_back(folder), number).first;
  }
  names_ += path.substr(name_start);
  items_.push_back({known->second, static_cast<uint32_t>(names_.size()), line});
  if (weight || !weights_.empty()) weights_.resize(items_.size(), 1);
  if (weight) weights_.back() = *weight;
  return true;
}

std::string_view FileList::name(size_t index) const {
  const size_t start = index == 0 ? 0 : items_[index - 1].name_end;
  return std::string_view(names_).substr(start, items_[index].name_end - start);
}

std::string FileList::path(size_t index) const { return folders_[folder(index)] + std::string(name(index)); }

Path split_path(std::string_view path) {
  Path names;
  for (size_t start = 0; start < path.size();) {
    const size_t end = std::min(path.find('/', start), path.size());
    if (end > start) names.emplace_back(path.substr(start, end - start));
    start = end + 1;
  }
  return names;
}

}  // namespace cistern::fs
