#include "fs/backing/copy.hpp"

#include <fcntl.h>

#include "fs/backing/backing.hpp"
#include "transport/bytes/bytes.hpp"

namespace cistern::fs {
namespace {

// Not sendfile or copy_file_range, which fail now and then on Lustre and GPFS.
Result<> copy_content(const BackingFile& source, BackingFile copy, uint64_t size) {
  std::vector<char> buffer(kBulkSize);
  for (uint64_t offset = 0; offset < size;) {
    LET(const auto data, source.seek(offset, true));
    if (!data) break;
    LET(const auto hole, source.seek(*data, false));
    LET(const size_t count,
        source.read(std::span(buffer).first(std::min<uint64_t>(kBulkSize, hole.value_or(*data) - *data)),
                    *data));
    if (count == 0) break;
    TRY(copy.write(std::span(buffer).first(count), *data));
    offset = *data + count;
  }
  TRY(copy.truncate(size));
  return copy.sync_and_close();
}

Result<> copy_object(const BackingFile& from, const std::string& name, const BackingFile& to,
                     const std::string& new_name, Copies& copies) {
  LET(Entry original, from.stat_uncached(name));
  if (is_file(original)) {
    LET(const BackingFile source, from.open(name, O_RDONLY));
    LET(BackingFile copy, to.open(new_name, O_WRONLY | O_CREAT | O_EXCL, S_IRUSR | S_IWUSR));
    TRY(copy_content(source, std::move(copy), original.content().size()));
  } else {
    Entry open_to_us = original;
    if (is_directory(original)) open_to_us.set_mode(original.mode() | S_IRWXU);
    TRY(to.make(new_name, open_to_us));
  }
  if (is_directory(original)) {
    LET(const BackingFile source, from.open(name, O_PATH | O_DIRECTORY));
    LET(const BackingFile copy, to.open(new_name, O_PATH | O_DIRECTORY));
    TRY(source.list([&](std::span<const std::string> children) -> Result<> {
      for (const std::string& child : children) {
        TRY(copy_object(source, child, copy, child, copies));
        copies.back().first.set_parent(original.base().identity());
      }
      return {};
    }));
    TRY(copy.sync_names());
  }
  if (is_file(original) || is_directory(original))
    TRY(from.read_xattrs(name, original, BackingFile::Xattrs::kKept));
  LET(const Entry made, to.stat(new_name));
  original.set_atime(made.atime());
  if (auto set = to.set_attributes(new_name, made, original); !set && is_transient(set.error())) return set;
  LET(const Entry copied, to.stat(new_name));
  original.set_name(name);
  copies.emplace_back(std::move(original), copied.base());
  return {};
}

}  // namespace

Result<Copies> copy_tree(const BackingFile& from, const std::string& name, const BackingFile& to,
                         const std::string& new_name) {
  Copies copies;
  const auto copied = copy_object(from, name, to, new_name, copies);
  if (copied) return copies;
  std::ignore = remove_tree(to, new_name);
  return Failure(copied.error());
}

Result<bool> holds_files(const BackingFile& directory, const std::string& name) {
  LET(const Entry found, directory.stat_uncached(name));
  if (!is_directory(found)) return true;
  LET(const BackingFile inner, directory.open(name, O_PATH | O_DIRECTORY));
  bool holds = false;
  TRY(inner.list([&](std::span<const std::string> children) -> Result<> {
    for (auto child = children.begin(); !holds && child != children.end(); ++child) {
      LET(holds, holds_files(inner, *child));
    }
    return {};
  }));
  return holds;
}

Result<> remove_tree(const BackingFile& directory, const std::string& name,
                     const BackingFile::Expectation& may_remove) {
  LET(const Entry found, directory.stat_uncached(name));
  if (may_remove && !may_remove(found)) return fail(ENOTEMPTY);
  if (is_directory(found)) {
    Entry open_to_us = found;
    open_to_us.set_mode(found.mode() | S_IRWXU);
    std::ignore = directory.set_attributes(name, found, open_to_us);
    LET(const BackingFile inner, directory.open(name, O_PATH | O_DIRECTORY));
    TRY(inner.list([&](std::span<const std::string> children) -> Result<> {
      for (const std::string& child : children) {
        if (auto removed = remove_tree(inner, child, may_remove); !failed_with(removed, ENOTEMPTY))
          TRY(removed);
      }
      return {};
    }));
  }
  return directory.remove(name, is_directory(found));
}

}  // namespace cistern::fs
