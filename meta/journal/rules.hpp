#pragma once

#include "meta/journal/ledger.hpp"

namespace cistern {

// Checks `change` against the job's earlier ones, as a local file system would, and works out what it does
// as the ledger's next record. Changes nothing. A decision without a record's number has nothing to do.
Result<Decision> decide(const Ledger& ledger, const Change& change);

}  // namespace cistern
