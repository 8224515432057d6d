#pragma once

#include "fs/fuse/session/request.hpp"
#include "fs/ledger/ledger.hpp"

namespace cistern::fs {

// For one that outlasts the buffer into which it was read.
[[nodiscard]] inline Ledger::Note note_request(Ledger& ledger, const Request& request) {
  RequestNote note;
  note.set_request(request.bytes.data(), request.bytes.size());
  return ledger.add(note);
}

}  // namespace cistern::fs
