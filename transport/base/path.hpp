#pragma once

#include <algorithm>
#include <filesystem>

namespace cistern {

// By their names alone. A directory is within itself.
inline bool is_within(const std::filesystem::path& path, const std::filesystem::path& directory) {
  return std::ranges::mismatch(directory, path).in1 == directory.end();
}

}  // namespace cistern
