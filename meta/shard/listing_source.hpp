#pragma once

#include <span>

#include "meta/model/entry.hpp"
#include "transport/async/loop.hpp"

namespace cistern::meta {

// The backing store's own names. `directory` is empty for the one above the root. ESTALE if it is not there.
class ListingSource {
 public:
  using Take = std::function<Task<>(std::vector<Entry>)>;

  virtual ~ListingSource() = default;
  // Calls `take` on the loop with one batch after another. Returns the directory as it was before the first.
  // With `thorough`, no attributes come from a cache of the store's client.
  // E2BIG, before any attributes are read, if it has over `most` names.
  virtual Async<Entry> list(const AncestorChain& directory, bool thorough, std::optional<size_t> most,
                            Take take) = 0;
  // "." is the directory itself.
  virtual Async<Entry> find(const AncestorChain& directory, const std::string& name) = 0;
  // The job is changing something in that directory; with kAboveRoot, it may be in any.
  virtual void note_change(FileId /*directory*/) {}
};

inline FileId directory_of(const AncestorChain& chain) {
  return chain.links().empty() ? kAboveRoot : id_of(chain.links(0));
}

}  // namespace cistern::meta
