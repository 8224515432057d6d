#include "daemon/status/job_note.hpp"

#include <fcntl.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "transport/base/unique_fd.hpp"

namespace cistern::daemon {
namespace {

constexpr size_t kLargestNote = size_t{1} << 20U;

// Whether `found` has the keys and types of `model`, in which a list has one element.
bool is_shaped_like(const Json& found, const Json& model) {
  const auto is_control = [](unsigned char letter) { return std::iscntrl(letter) != 0; };
  if (found.is_string() && std::ranges::any_of(found.get<std::string>(), is_control)) return false;
  if (model.is_number()) return model.is_number_float() ? found.is_number() : found.is_number_unsigned();
  if (model.is_null()) return found.is_null() || found.is_string();
  if (found.type() != model.type()) return false;
  if (model.is_array())
    return std::ranges::all_of(found, [&](const Json& one) { return is_shaped_like(one, model[0]); });
  for (auto key = model.begin(); model.is_object() && key != model.end(); ++key) {
    if (!found.contains(key.key()) || !is_shaped_like(found.at(key.key()), *key)) return false;
  }
  return true;
}

}  // namespace

Result<JobNote> read_note(const std::filesystem::path& job_directory) {
  static const Json kModel =
      Json::parse(R"({"format": 0, "job": "", "id": "", "seat": "", "backing": "", "host": "", "pid": 0,
    "written_at": 0.0, "ending": false, "members": 0,
    "drain": {"pending_bytes": 0, "pending_records": 0, "complete_until": 0.0, "error": null, "paths": 0, "first_paths": [""]},
    "holders": [{"rank": 0, "host": "", "cache": "", "bytes": 0}]})");
  const std::filesystem::path path = job_directory / "status";
  const UniqueFd file(::open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  if (!file) return fail(errno);
  std::string text(kLargestNote, '\0');
  LET(const size_t length, file.read_at(text, 0));
  text.resize(length);
  const Json note = Json::parse(text, nullptr, false);
  try {
    if (is_shaped_like(note, kModel) && note.at("format") == kNoteFormat) return note.get<JobNote>();
  } catch (const Json::exception& error) {
    return fail(EPROTO, "{} is damaged: {}", printable(path.native()), printable(error.what()));
  }
  return fail(EPROTO, "{} is damaged, or has a newer format; use the version of Cistern that wrote it",
              printable(path.native()));
}

std::string describe_undrained_paths(const JobDrain& drain) {
  const auto& names = drain.first_paths;
  const uint64_t all = drain.paths;
  if (names.empty()) return "the last lines of logs";
  return fmt::format("{}{}", fmt::join(names, ", "),
                     all > names.size() ? fmt::format(" and {} more", all - names.size()) : "");
}

std::string describe_holders(const JobNote& note, size_t most) {
  std::vector<std::string> holders;
  holders.reserve(note.holders.size());
  for (const NoteHolder& holder : note.holders) {
    holders.push_back(fmt::format("rank {} on {}, in {}", holder.rank, holder.host, holder.cache));
  }
  if (const size_t all = holders.size(); all > most) {
    holders.resize(most);
    holders.push_back(fmt::format("and {} more", all - most));
  }
  return fmt::format("{}", fmt::join(holders, "; "));
}

}  // namespace cistern::daemon
