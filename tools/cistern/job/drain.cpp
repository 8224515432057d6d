#include "tools/cistern/client/client.hpp"
#include "tools/cistern/client/commands.hpp"

namespace cistern::cli {

Command add_drain(CLI::App& app) {
  const auto options = std::make_shared<DrainOptions>();
  CLI::App* const parser = app.add_subcommand(
      "drain", "Wait until all that any node has finished writing is on the backing store");
  parser->footer("cistern drain /tmp/data --timeout 600");
  declare_drain_options(*parser, *options);
  const auto gives_up = std::make_shared<bool>();
  CLI::Option* const give_up = parser->add_flag(
      "--give-up", *gives_up,
      "If data is lost or in conflict, give up on it and let the rest through; this replaces "
      "and deletes nothing on the backing store");
  const auto room = std::make_shared<RoomOptions>();
  declare_room_options(*parser, *room)->excludes(give_up);
  return {parser, [=] {
            Json request{{"command", "drain"}};
            if (*gives_up) request["give_up"] = true;
            if (room->make_room) request["make_room"] = {{"force", room->force}};
            return wait_for_drain(*options, request);
          }};
}

}  // namespace cistern::cli
