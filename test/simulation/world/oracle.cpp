#include "test/simulation/world/oracle.hpp"

namespace cistern::simulation {
namespace {

bool is_complete(const Picture& shown, const std::string& checkpoint) {
  for (int shard = 0; shard < Oracle::kShards; ++shard) {
    const std::string path = fmt::format("{}shard{}", checkpoint, shard);
    if (!shown.contains(path) || !shown.at(path).starts_with(path) || !shown.at(path).ends_with("$"))
      return false;
  }
  return true;
}

// By its marker, or by the pointer, a restarted job must find a whole checkpoint.
Result<> audit_checkpoints(const Picture& shown) {
  for (const auto& [path, bytes] : shown) {
    if (path.ends_with("/done") && !is_complete(shown, path.substr(0, path.rfind('/') + 1)))
      return fail(EIO, "{} marks a torn checkpoint", path);
  }
  const std::string latest = shown.contains("ck/latest") ? shown.at("ck/latest") : "nothing";
  if (!is_complete(shown, latest))
    return fail(EIO, "ck/latest points at '{}', which is not whole", printable(latest));
  return {};
}

}  // namespace

std::string difference(const Picture& shown, const Picture& wanted) {
  std::string text;
  for (const auto& [path, bytes] : shown) {
    if (!wanted.contains(path) || wanted.at(path) != bytes)
      text += fmt::format(" {}{}({})", wanted.contains(path) ? "~" : "+", path, bytes.size());
  }
  for (const auto& [path, bytes] : wanted) {
    if (!shown.contains(path)) text += " -" + path;
  }
  return text;
}

// Each path is as at one moment, or else is as before that while its version of that moment did not last, or
// its deletion is late.
bool Oracle::is_prefix_with_gaps(const Picture& shown) const {
  const auto at = [](const Picture& picture, const std::string& path) {
    return picture.contains(path) ? std::optional(picture.at(path)) : std::nullopt;
  };
  for (auto moment = history_.begin() + static_cast<ptrdiff_t>(reached_); moment != history_.end();
       ++moment) {
    const auto fits = [&](const auto& item) {
      const auto has_shown = [&](const Picture& picture) {
        return at(picture, item.first) == at(shown, item.first);
      };
      const auto outdates = [&](const Picture& picture) {
        return at(picture, item.first) != at(*moment, item.first);
      };
      return has_shown(*moment) ||
             (std::any_of(history_.begin(), moment, has_shown) &&
              (!moment->contains(item.first) || std::any_of(moment, history_.end(), outdates)));
    };
    if (std::ranges::all_of(shown, fits) && std::ranges::all_of(*moment, fits)) return true;
  }
  return false;
}

Result<> Oracle::audit(const Picture& shown, bool may_skip) {
  TRY(audit_checkpoints(shown));
  const auto found = std::find(history_.begin() + static_cast<ptrdiff_t>(reached_), history_.end(), shown);
  if (found != history_.end()) reached_ = found - history_.begin();
  if (found != history_.end() || !wants_prefix_ || (may_skip && is_prefix_with_gaps(shown))) return {};
  return fail(EIO, "the store shows no prefix of the job's {} changes; since change {}:{}",
              history_.size() - 1, reached_, difference(shown, history_[reached_]));
}

Result<> Oracle::audit_end(const Picture& shown, bool all_was_safe, bool synced_was_safe) const {
  if (all_was_safe && shown != present())
    return fail(EIO, "the store ends up without the job's last changes:{}", difference(shown, present()));
  if (synced_was_safe &&
      std::find(history_.begin() + static_cast<ptrdiff_t>(durable_), history_.end(), shown) == history_.end())
    return fail(EIO, "what was synced is lost:{}", difference(shown, history_[durable_]));
  return {};
}

}  // namespace cistern::simulation
