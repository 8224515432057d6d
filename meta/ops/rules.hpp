#pragma once

#include "meta/ops/ruling.hpp"

namespace cistern {

// Checks `change` against the job's earlier ones, as a local file system would, and works out what it does
// as the ledger's next step. Changes nothing.
Result<Decision> decide(const Ledger& ledger, const Change& change);

// One for each kind of change.
namespace rules {

// name_rules.cpp
Result<> make(Ruling& ruling, const Change::Make& request);
Result<> link(Ruling& ruling, const Change::Link& request);
Result<> remove(Ruling& ruling, const Change::Remove& request);
Result<> rename(Ruling& ruling, const Change::Rename& request);
// object_rules.cpp
Result<> write(Ruling& ruling, const Change::Write& request);
Result<> claim(Ruling& ruling, const Change::Claim& request);
Result<> set_attributes(Ruling& ruling, const Change::SetAttributes& request);
// store_rules.cpp
Result<> observe(Ruling& ruling, const Change::Observe& request);
Result<> rebase(Ruling& ruling, const Change::Rebase& request);

}  // namespace rules
}  // namespace cistern
