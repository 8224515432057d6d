#include "meta/shard/difference.hpp"

#include "transport/base/time.hpp"

namespace cistern::meta {
namespace {

bool same_attributes(const Entry& found, const Entry& row) {
  return looks_like(found, row) && found.links() == row.links() && found.granted() == row.granted();
}

// As by `touch -a`. With whole seconds, a rewrite and a read could look the same.
bool has_only_new_atime(const Entry& found, const Entry& row) {
  return found.atime() != row.atime() && found.atime() == found.ctime() &&
         to_timespec(found.ctime()).tv_nsec != 0;
}

// A change that shows only in the ctime may be a rewrite that has put the old mtime back.
bool has_new_content(const Entry& found, const Entry& row) {
  return is_file(found) &&
         (!same_version(found.base(), row.base()) || row.unsettled() ||
          (found.ctime() != row.ctime() && same_attributes(found, row) && !has_only_new_atime(found, row)));
}

}  // namespace

Difference succeed(const Entry& row, Entry& found) {
  const bool same_object = !found.removed() && same_type(found, row) &&
                           (is_directory(found) || found.base().identity() == row.base().identity());
  if (same_object && (row.linked() || !found.linked())) {
    found.set_id(row.id());
    found.set_linked(row.linked());
  }
  const bool is_new = !same_object || found.target() != row.target() || has_new_content(found, row);
  found.set_generation(is_new ? found.checked() : row.generation());
  if (!is_new) found.mutable_base()->set_ctime(row.base().ctime());
  // A file gets another id with its second name.
  if (is_new || found.id() != row.id()) return Difference::kReplaced;
  return found.ctime() == row.ctime() && same_attributes(found, row) ? Difference::kNone
                                                                     : Difference::kAttributes;
}

}  // namespace cistern::meta
