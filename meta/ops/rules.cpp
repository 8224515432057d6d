#include "meta/ops/rules.hpp"

namespace cistern {
namespace {

Result<> dispatch(Ruling& ruling, const Change& change) {
  if (change.has_make()) return rules::make(ruling, change.make());
  if (change.has_link()) return rules::link(ruling, change.link());
  if (change.has_remove()) return rules::remove(ruling, change.remove());
  if (change.has_rename()) return rules::rename(ruling, change.rename());
  if (change.has_write()) return rules::write(ruling, change.write());
  if (change.has_claim()) return rules::claim(ruling, change.claim());
  if (change.has_set_attributes()) return rules::set_attributes(ruling, change.set_attributes());
  if (change.has_observe()) return rules::observe(ruling, change.observe());
  if (change.has_rebase()) return rules::rebase(ruling, change.rebase());
  return fail(EPROTO, "unknown change");
}

}  // namespace

Result<Decision> decide(const Ledger& ledger, const Change& change) {
  Ruling ruling(ledger, change);
  TRY(dispatch(ruling, change));
  return ruling.finish();
}

}  // namespace cistern
