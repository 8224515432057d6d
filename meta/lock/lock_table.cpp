#include "meta/lock/lock_table.hpp"

#include <algorithm>

namespace cistern::meta {
namespace {

bool same_owner(const Lock& one, const Lock& other) {
  return one.rank() == other.rank() && one.owner() == other.owner() && one.flock() == other.flock();
}

bool overlap(const Lock& one, const Lock& other, uint64_t slack = 0) {
  return one.first() <= other.last() + slack && other.first() <= one.last() + slack;
}

}  // namespace

std::optional<Lock> LockTable::conflict(const Lock& wanted) const {
  const auto file = files_.find(wanted.file());
  if (file == files_.end() || wanted.mode() == Lock::FREE) return std::nullopt;
  const auto found = std::ranges::find_if(file->second, [&](const Lock& held) {
    return held.flock() == wanted.flock() && !same_owner(held, wanted) && overlap(held, wanted) &&
           (held.mode() == Lock::EXCLUSIVE || wanted.mode() == Lock::EXCLUSIVE);
  });
  return found == file->second.end() ? std::nullopt : std::optional(*found);
}

void LockTable::set(Lock wanted) {
  std::vector<Lock>& locks = files_[wanted.file()];
  const Lock asked = wanted;
  for (Lock& held : std::exchange(locks, {})) {
    if (!same_owner(held, asked) || !overlap(held, asked, held.mode() == asked.mode() ? 1 : 0)) {
      locks.push_back(std::move(held));
    } else if (held.mode() == asked.mode()) {
      wanted.set_first(std::min(wanted.first(), held.first()));
      wanted.set_last(std::max(wanted.last(), held.last()));
    } else {
      if (held.first() < asked.first()) locks.emplace_back(held).set_last(asked.first() - 1);
      if (held.last() > asked.last()) locks.emplace_back(held).set_first(asked.last() + 1);
    }
  }
  if (asked.mode() != Lock::FREE) locks.push_back(std::move(wanted));
  if (locks.empty()) files_.erase(asked.file());
}

size_t LockTable::count(uint64_t file) const { return files_.contains(file) ? files_.at(file).size() : 0; }

bool LockTable::holds_any(const Lock& owner) const {
  return files_.contains(owner.file()) && std::ranges::any_of(files_.at(owner.file()), [&](const Lock& held) {
           return same_owner(held, owner);
         });
}

std::vector<Lock> LockTable::all() const {
  std::vector<Lock> found;
  for (const auto& [file, locks] : files_) found.insert(found.end(), locks.begin(), locks.end());
  return found;
}

}  // namespace cistern::meta
