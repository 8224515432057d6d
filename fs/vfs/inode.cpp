#include "fs/vfs/inode.hpp"

#include <set>

namespace cistern {

Inode::Inode(NodeId node_id, Entry first)
    : node(node_id),
      id(id_of(first)),
      entry(std::move(first)),
      content(entry.content()),
      pages_seq(entry.content_seq()) {
  entry.clear_content();
}

void Inode::absorb(const Entry& newer) {
  if (newer.seq() <= entry.seq() && entry.mode() != 0) return;
  const bool new_content = newer.content_seq() != entry.content_seq() || entry.mode() == 0;
  entry = newer;
  entry.clear_content();
  if (!new_content) return;
  content = Layout(newer.content());
  lay_draft_over_content();
}

void Inode::lay_draft_over_content() {
  // Frozen writes are in neither until their record comes back.
  if (writing && writing->freezing) return;
  drafted.reset();
  if (!writing || !writing->draft.dirty()) return;
  drafted = content;
  writing->draft.lay_over(*drafted);
}

void Inode::pin_local_blobs(const Buffer& buffer) {
  Blobs blobs;
  std::set<BlobId> seen;
  for (const Piece& piece : view().pieces()) {
    if (piece.holder != buffer.rank() || !seen.insert(piece.blob).second) continue;
    if (auto blob = buffer.find(piece.blob)) blobs.push_back(std::move(blob));
  }
  pins = std::move(blobs);
}

}  // namespace cistern
