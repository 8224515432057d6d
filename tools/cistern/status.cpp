#include "daemon/control/sizes.hpp"
#include "tools/cistern/client.hpp"
#include "tools/cistern/commands.hpp"

#include <fmt/ranges.h>

namespace cistern {
namespace {

void print_for_people(const Json& status) {
  const auto text = [&](const char* key) { return status.value(key, ""); };
  const auto number = [&](const char* key) { return status.value(key, 0); };
  const auto size = [&](const char* group, const char* key) {
    return format_size(status.at(group).value(key, uint64_t{0}));
  };
  const Json& drain = status.at("drain");
  fmt::print("mount        {} shows {}\n", text("mount_point"), text("backing"));
  fmt::print("node         rank {}, one of {}; sequencer {}; pid {}\n", number("rank"), number("members"),
             number("sequencer"), number("pid"));
  if (!status.value("in_touch", true)) fmt::print("             out of touch with the job\n");
  if (const auto lost = status.value("lost_ranks", std::vector<uint32_t>()); !lost.empty())
    fmt::print("lost         rank {}\n", fmt::join(lost, ", "));
  fmt::print("transport    {} at {}\n", text("transport"), text("address"));
  fmt::print("passthrough  {}: {}\n", status.value("passthrough", false) ? "on" : "off",
             text("passthrough_reason"));
  fmt::print("read         {} local, {} from peers, {} from the backing store\n             ({})\n",
             size("read_bytes", "local"), size("read_bytes", "peer"), size("read_bytes", "backing"),
             text("read_bytes_note"));
  fmt::print("cache        {} at home, {} of copies, {} written here, out of {}\n",
             size("cache", "home_bytes"), size("cache", "copy_bytes"), size("cache", "written_bytes"),
             size("cache", "capacity_bytes"));
  fmt::print("undrained    {} here; {} in {} changes in the whole job\n", size("drain", "pending_bytes"),
             size("drain", "job_pending_bytes"), drain.value("pending_records", uint64_t{0}));
  fmt::print("copies       {} wanted; {} here and {} in the whole job have fewer; {} held for other nodes\n",
             drain.value("copies", 1), size("drain", "unprotected_bytes"),
             size("drain", "job_unprotected_bytes"), size("cache", "partner_bytes"));
  if (drain.at("error").is_string()) fmt::print("held up by   {}\n", drain.value("error", ""));
  fmt::print("log          {}\n", text("log"));
}

int show_status(const std::string& mount_point, bool as_json) {
  Json status;
  const Outcome outcome = ask_daemon(mount_point, {{"command", "status"}},
                                     [&](const Json& line) { status = line.value("status", Json()); });
  if (status.is_null()) {
    return conclude(
        {kFailed, outcome.status == kDone
                      ? printable(mount_point) + " is no longer mounted; its daemon drained and ended"
                      : outcome.message});
  }
  if (as_json) fmt::print("{}\n", status.dump());
  if (!as_json) print_for_people(status);
  return kDone;
}

}  // namespace

Command add_status(CLI::App& app) {
  const auto mount_point = std::make_shared<std::string>();
  const auto as_json = std::make_shared<bool>();
  CLI::App* const parser = app.add_subcommand("status", "Show this node's reads, cache and drain");
  parser->add_option("MOUNTPOINT", *mount_point)->required()->type_name("");
  parser->add_flag("--json", *as_json, "Print one line of JSON");
  return {parser, [=] { return show_status(*mount_point, *as_json); }};
}

}  // namespace cistern
