#pragma once

#include "fs/backing/backing_file.hpp"

// For a store that refuses a rename or a link. These block.
namespace cistern::fs {

// Originals, and the fingerprints of their copies. An original has its name, and as `parent` the identity of
// its directory.
using Copies = std::vector<std::pair<Entry, Fingerprint>>;

// Copies an object with its attributes, holes and all that is below it, and makes that durable. The object
// itself is the last of the result. A failure leaves nothing behind.
Result<Copies> copy_tree(const BackingFile& from, const std::string& name, const BackingFile& to,
                         const std::string& new_name);
// Whether it is, or has below it, anything but directories.
Result<bool> holds_files(const BackingFile& directory, const std::string& name);
// ENOTEMPTY, with as much removed as can be, if `may_remove` is given and spares something.
Result<> remove_tree(const BackingFile& directory, const std::string& name,
                     const BackingFile::Expectation& may_remove = {});

}  // namespace cistern::fs
