#pragma once

#include <map>
#include <optional>
#include <ranges>
#include <span>

#include "meta/kv/database.hpp"

namespace cistern::meta {

inline bool is_unconfirmed(const Record& record) {
  return record.kind() == Record::WRITE && !record.confirmed();
}

// Records in their order. A checkpoint has two for each file, so they are kept serialised, in a third of the
// memory, and each access gives a copy.
class Records {
 public:
  // What can be told of a record without parsing it.
  struct Outline {
    FileId file{};
    bool is_directory = false;
    bool is_write = false;
    bool is_unconfirmed = false;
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

  [[nodiscard]] Records select(const std::function<bool(const Outline&)>& wanted) const;
  // Leaves out the numbers that it lacks.
  [[nodiscard]] Records select(std::span<const Seq> numbers) const;
  [[nodiscard]] Records unconfirmed() const { return select(&Outline::is_unconfirmed); }
  [[nodiscard]] Records of_file(FileId file) const;
  [[nodiscard]] std::optional<Seq> first_where(const std::function<bool(const Outline&)>& wanted) const;

  // Replaces one of the same number.
  void put(const Record& record);
  void erase(Seq seq) { packed_.erase(seq); }

 private:
  struct Packed {
    std::string bytes;
    Outline outline;
  };
  static Record unpack(const std::pair<const Seq, Packed>& item) {
    return parse_row<Record>(item.second.bytes);
  }

  std::map<Seq, Packed> packed_;
};

}  // namespace cistern::meta
