#pragma once

#include "fs/backing/backing_file.hpp"

namespace cistern::fs {

// Renames that replace only what the job saw on the backing store. These block.

Failure conflict();
Failure half_built_is_gone();
// Moves the object with `identity`, and replaces only `occupant`. It tells whether a rename that has reported
// failure has worked.
Result<> rename_over(const BackingFile& source, const std::string& name, uint64_t identity,
                     const BackingFile& destination, const std::string& new_name,
                     const std::optional<Entry>& occupant);
bool is_as_left(const Entry& found, const Entry& published);
// Returns whether the name is taken, as it should be unless someone has deleted it already.
Result<bool> check_occupant(const BackingFile& directory, const std::string& name, const Entry& expected);

}  // namespace cistern::fs
