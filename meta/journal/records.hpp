#pragma once

#include <array>
#include <map>
#include <optional>
#include <ranges>
#include <set>
#include <span>
#include <unordered_set>

#include "meta/kv/database.hpp"
#include "meta/model/entry.hpp"

namespace cistern::meta {

inline bool is_unconfirmed(const Record& record) {
  return record.kind() == Record::WRITE && !record.confirmed();
}

// Records in their order. A checkpoint has two for each file, so they are kept serialised, in far less
// memory, and each access gives a copy.
class Records {
 public:
  // Records with one of these, like those of one file, are found without a look at any other.
  enum class Trait : uint8_t {
    kOfDirectory,
    kUnconfirmed,
    kBackground,
    // It is neither a MAKE nor a WRITE.
    kOtherChange,
    kCount,
  };

  // What is kept of each record unpacked, so that a survey of them all is quick.
  struct Outline {
    Seq seq = 0;
    // As `id_of` and `file_of` give them for its entry.
    FileId id{};
    FileId file{};
    FileId loser{};
    // Of its patch, without holes.
    uint64_t bytes = 0;
    uint32_t origin = 0;
    Record::Kind kind{};
    bool confirmed = false;
    bool flushed = false;
    bool background = false;
    bool orphaned = false;
    // These two are of its entry.
    bool linked = false;
    bool removed = false;
  };

  [[nodiscard]] bool empty() const { return packed_.empty(); }
  [[nodiscard]] size_t size() const { return packed_.size(); }
  [[nodiscard]] bool contains(Seq seq) const { return packed_.contains(seq); }
  [[nodiscard]] Record at(Seq seq) const { return parse_row<Record>(packed_.at(seq).bytes); }
  [[nodiscard]] std::optional<Record> find(Seq seq) const;
  [[nodiscard]] Record front() const { return at(packed_.begin()->first); }
  // 0 if there is none.
  [[nodiscard]] Seq last_seq() const { return empty() ? 0 : packed_.rbegin()->first; }

  // Those after the first number, up to the second.
  [[nodiscard]] auto between(Seq after, Seq upto) const {
    return std::ranges::subrange(packed_.upper_bound(after), packed_.upper_bound(std::max(after, upto))) |
           std::views::transform(unpack);
  }
  [[nodiscard]] auto after(Seq seq) const { return between(seq, UINT64_MAX); }
  [[nodiscard]] auto all() const { return after(0); }
  [[nodiscard]] auto outlines_after(Seq seq) const {
    return std::ranges::subrange(packed_.upper_bound(seq), packed_.end()) | std::views::values |
           std::views::transform(&Packed::outline);
  }
  [[nodiscard]] auto outlines() const { return outlines_after(0); }
  [[nodiscard]] const Outline& outline_of(Seq seq) const { return packed_.at(seq).outline; }

  [[nodiscard]] const std::set<Seq>& with(Trait trait) const {
    return by_trait_.at(std::to_underlying(trait));
  }
  // In any order. Leaves out the numbers that it lacks.
  [[nodiscard]] Records select(std::span<const Seq> numbers) const;
  // Those of these files, and those with any of these traits.
  [[nodiscard]] Records select(const std::unordered_set<FileId>& files,
                               std::initializer_list<Trait> traits) const;
  [[nodiscard]] Records unconfirmed() const { return select({}, {Trait::kUnconfirmed}); }
  [[nodiscard]] Records of_file(FileId file) const { return select({file}, {}); }
  [[nodiscard]] std::optional<Seq> first_other_than_write() const;

  // Replaces one of the same number.
  const Outline& put(const Record& record);
  // Empty if it has no such record.
  std::optional<Outline> erase(Seq seq);

 private:
  static constexpr size_t kTraits = std::to_underlying(Trait::kCount);

  struct Packed {
    std::string bytes;
    Outline outline;
    std::array<bool, kTraits> traits{};
  };
  const Outline& insert(Packed packed);
  static Record unpack(const std::pair<const Seq, Packed>& item) {
    return parse_row<Record>(item.second.bytes);
  }

  std::map<Seq, Packed> packed_;
  std::set<std::pair<FileId, Seq>> by_file_;
  std::array<std::set<Seq>, kTraits> by_trait_;
};

}  // namespace cistern::meta
