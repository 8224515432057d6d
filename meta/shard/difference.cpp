#include "meta/shard/difference.hpp"

namespace cistern {
namespace {

bool same_attributes(const Entry& found, const Entry& row) {
  return looks_like(found, row) && found.links() == row.links() && found.granted() == row.granted();
}

// A change that shows only in the ctime may be a rewrite that has put the old mtime back.
bool has_new_content(const Entry& found, const Entry& row) {
  return is_file(found) && (!same_version(found.base(), row.base()) || row.unsettled() ||
                            (found.ctime() != row.ctime() && same_attributes(found, row)));
}

}  // namespace

Difference succeed(const Entry& row, Entry& found) {
  const bool same_object = !found.removed() && same_type(found, row) &&
                           (is_directory(found) || found.base().identity() == row.base().identity());
  if (same_object && (row.linked() || !found.linked())) {
    found.set_id(row.id());
    found.set_linked(row.linked());
  }
  const bool replaced =
      !same_object || found.id() != row.id() || found.target() != row.target() || has_new_content(found, row);
  found.set_generation(replaced ? found.checked() : row.generation());
  if (replaced) return Difference::kReplaced;
  found.mutable_base()->set_ctime(row.base().ctime());
  return found.ctime() == row.ctime() && same_attributes(found, row) ? Difference::kNone
                                                                     : Difference::kAttributes;
}

}  // namespace cistern
