#include "tools/cistern/job/places.hpp"

#include "daemon/host/control_endpoint.hpp"
#include "daemon/text/words.hpp"
#include "transport/base/path.hpp"

namespace cistern::cli {

namespace {

std::optional<std::string> value_of(const std::string& option, const Words& words) {
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (*word == option && word + 1 != words.end()) return word[1];
    if (word->starts_with(option + "=")) return word->substr(option.size() + 1);
  }
  return std::nullopt;
}

}  // namespace

Result<> nest_places(Words& own, Words& command) {
  constexpr std::string_view kInPlace = "--in-place";
  constexpr size_t kMaxPlaces = 8;
  if (std::ranges::count(own, kInPlace) < 2 || command.empty()) return {};
  Words places;
  Words options;
  for (auto word = own.begin(); word != own.end(); ++word) {
    if (*word != kInPlace) {
      options.push_back(*word);
      continue;
    }
    ++word;
    if (word == own.end() || word->starts_with('-'))
      return fail(EINVAL, "--in-place: where it is repeated, put a directory right after each");
    places.push_back(resolve_mount_point(*word));
  }
  // What is inside another is covered by that.
  for (size_t index = places.size(); index-- > 0;) {
    const auto holds_it = [&](const std::string& other) {
      return &other != &places[index] && is_within(places[index], other);
    };
    if (std::ranges::any_of(places, holds_it)) places.erase(places.begin() + static_cast<ptrdiff_t>(index));
  }
  if (places.size() > kMaxPlaces) return fail(EINVAL, "--in-place: give at most {} directories", kMaxPlaces);

  // A daemon sees the mounts of the runs that it is inside, and must get at these on the store itself.
  for (const auto& [option, name] :
       {std::pair("--coordinate", "CISTERN_COORDINATE"), std::pair("--job-dir", "CISTERN_JOB_DIR")}) {
    const auto folder = value_of(option, options).or_else([&] { return variable(name); });
    if (!folder) continue;
    const std::filesystem::path path = resolve_mount_point(*folder);
    const auto holder =
        std::ranges::find_if(places, [&](const std::string& place) { return is_within(path, place); });
    if (holder != places.end()) std::rotate(holder, holder + 1, places.end());
  }

  for (size_t number = places.size(); number > 0; --number) {
    own = options;
    own.insert(own.end(), {std::string(kInPlace), places[number - 1], fmt::format("--place={}", number)});
    for (const std::string& other : places) {
      if (other != places[number - 1]) own.push_back("--other-place=" + other);
    }
    if (number == 1) break;
    command.insert(command.begin(), "--");
    command.insert(command.begin(), own.begin(), own.end());
    command.insert(command.begin(), {own_program(), "run"});
  }
  return {};
}

}  // namespace cistern::cli
