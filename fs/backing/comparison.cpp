#include "fs/backing/comparison.hpp"

#include <fcntl.h>

#include "fs/backing/hidden_names.hpp"
#include "transport/bytes/bytes.hpp"

namespace cistern::fs {
namespace {

// A name in a directory.
struct Side {
  const BackingFile& directory;
  const std::string& name;
};

Result<bool> have_same_bytes(Side ours, Side theirs, uint64_t size) {
  LET(const BackingFile one, ours.directory.open(ours.name, O_RDONLY));
  LET(const BackingFile other, theirs.directory.open(theirs.name, O_RDONLY));
  std::string bytes(std::min<uint64_t>(size, kBulkSize), '\0');
  std::string other_bytes = bytes;
  for (uint64_t offset = 0; offset < size; offset += bytes.size()) {
    LET(const size_t count, one.read(bytes, offset));
    LET(const size_t other_count, other.read(other_bytes, offset));
    if (count != other_count || bytes != other_bytes) return false;
  }
  return true;
}

Result<> compare_into(Comparison& comparison, Side ours, Side theirs) {
  LET(const Entry one, ours.directory.stat_uncached(ours.name));
  LET(const Entry other, theirs.directory.stat_uncached(theirs.name));
  comparison.is_equal = comparison.is_equal && same_type(one, other) && one.target() == other.target() &&
                        one.device() == other.device() &&
                        (!is_file(one) || one.base().size() == other.base().size());
  if (!is_directory(other)) comparison.written = std::max(comparison.written, time_written(other));
  if (comparison.is_equal && is_file(one)) {
    const auto same = have_same_bytes(ours, theirs, one.base().size());
    if (!same && same.error().code != EACCES) return Failure(same.error());
    comparison.is_equal = same.value_or(false);
  }
  if (!is_directory(one) || !is_directory(other)) return {};

  LET(const BackingFile our_inner, ours.directory.open(ours.name, O_PATH | O_DIRECTORY));
  LET(const BackingFile their_inner, theirs.directory.open(theirs.name, O_PATH | O_DIRECTORY));
  LET(const auto our_names, shown_names(our_inner));
  LET(const auto their_names, shown_names(their_inner));
  comparison.is_equal = comparison.is_equal && our_names == their_names;
  for (const std::string& name : our_names) {
    if (!their_names.contains(name)) continue;
    comparison.shares_names = true;
    TRY(compare_into(comparison, {our_inner, name}, {their_inner, name}));
  }
  return {};
}

}  // namespace

Result<std::set<std::string>> shown_names(const BackingFile& directory) {
  std::set<std::string> shown;
  TRY(directory.list([&](std::span<const std::string> names) -> Result<> {
    for (const std::string& name : names) {
      if (!is_hidden(name)) shown.insert(name);
    }
    return {};
  }));
  return shown;
}

Result<Comparison> compare(const BackingFile& our_directory, const std::string& our_name,
                           const BackingFile& their_directory, const std::string& their_name) {
  Comparison comparison;
  TRY(compare_into(comparison, {our_directory, our_name}, {their_directory, their_name}));
  return comparison;
}

}  // namespace cistern::fs
