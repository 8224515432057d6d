#pragma once

#include <set>

#include "fs/backing/backing_file.hpp"

namespace cistern::fs {

// How someone else's object on the backing store compares with one of the job's.
struct Comparison {
  // In names, bytes and targets, but not in times or modes.
  bool is_equal = true;
  // When the last of their files that is in the way of one of the job's was written.
  FileTime written = 0;
  // For two directories.
  bool shares_names = false;
};

// These block.
Result<std::set<std::string>> shown_names(const BackingFile& directory);
Result<Comparison> compare(const BackingFile& our_directory, const std::string& our_name,
                           const BackingFile& their_directory, const std::string& their_name);

// Not the ctime, which for a file that another job has drained is the time of its drain.
inline FileTime time_written(const Entry& file) { return std::min(file.mtime(), file.ctime()); }

// Whether `found` is the file of `known`, and seems to have had its times set rather than to have been
// written.
inline bool seems_retimed(const Entry& found, const Fingerprint& known) {
  return found.base().identity() == known.identity() && found.base().size() == known.size() &&
         (found.atime() == found.mtime() || found.mtime() < known.mtime() || found.mtime() > found.ctime());
}

}  // namespace cistern::fs
