#pragma once

#include "meta/ops/transaction.hpp"

namespace cistern::meta {

// Checks `change` against the job's earlier ones, as a local file system would, and works out what it does
// as the journal's next step. Changes nothing.
Result<Mutation> evaluate_change(const Journal& journal, const Change& change);

// One for each kind of change.
namespace ops {

// name_ops.cpp
Result<> make(Transaction& transaction, const Change::Make& request);
Result<> link(Transaction& transaction, const Change::Link& request);
Result<> remove(Transaction& transaction, const Change::Remove& request);
Result<> rename(Transaction& transaction, const Change::Rename& request);
// object_ops.cpp
Result<> write(Transaction& transaction, const Change::Write& request);
Result<> claim(Transaction& transaction, const Change::Claim& request);
Result<> set_attributes(Transaction& transaction, const Change::SetAttributes& request);
// store_ops.cpp
Result<> observe(Transaction& transaction, const Change::Observe& request);
Result<> rebase(Transaction& transaction, const Change::Rebase& request);

}  // namespace ops
}  // namespace cistern::meta
