#pragma once

#include "fs/backing/lookup/locator.hpp"
#include "fs/cache/fetch/chunk_request.hpp"
#include "fs/cache/policy/source_selector.hpp"

namespace cistern::fs {

// Reads chunks from the backing store, past all caches, and times that.
class StoreReader {
 public:
  StoreReader(Locator& locator, BufferPool& buffers, SourceSelector& choice, FetchStats& stats)
      : locator_(locator), buffers_(buffers), selector_(choice), stats_(stats) {}

  Async<Bytes> read(const Source& source, uint64_t index);
  Async<Bytes> read(const Source& source, uint64_t index, ByteRange range);

 private:
  Locator& locator_;
  BufferPool& buffers_;
  SourceSelector& selector_;
  FetchStats& stats_;
};

}  // namespace cistern::fs
