#pragma once

#include <span>

#include "meta/kv/database.hpp"

namespace cistern::meta {

// How objects are known again once the drain has moved their directory by copying it.

// The fingerprint that an entry from before any such move has now.
Fingerprint follow_copies(const Database& database, Entry entry);

// The rows to write once `top` has been copied. `copies` are as `copy_tree` gives them.
Batch rows_for_copies(const Database& database, FileId top,
                      std::span<const std::pair<Entry, Fingerprint>> copies);

}  // namespace cistern::meta
