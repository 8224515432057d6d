#include "meta/ops/ops.hpp"

namespace cistern::meta {
namespace {

Result<> dispatch(Transaction& transaction, const Change& change) {
  if (change.has_make()) return ops::make(transaction, change.make());
  if (change.has_link()) return ops::link(transaction, change.link());
  if (change.has_remove()) return ops::remove(transaction, change.remove());
  if (change.has_rename()) return ops::rename(transaction, change.rename());
  if (change.has_write()) return ops::write(transaction, change.write());
  if (change.has_claim()) return ops::claim(transaction, change.claim());
  if (change.has_set_attributes()) return ops::set_attributes(transaction, change.set_attributes());
  if (change.has_observe()) return ops::observe(transaction, change.observe());
  if (change.has_rebase()) return ops::rebase(transaction, change.rebase());
  return fail(EPROTO, "unknown change");
}

}  // namespace

Result<Mutation> evaluate_change(const Journal& journal, const Change& change) {
  Transaction transaction(journal, change);
  TRY(dispatch(transaction, change));
  return transaction.finish();
}

}  // namespace cistern::meta
